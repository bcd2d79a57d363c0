// What the agent has to tell the server.

#ifndef AGENT_CONNECTION_REPORT_QUEUE_H_
#define AGENT_CONNECTION_REPORT_QUEUE_H_

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

// Keeps the agent's whole state, for the first message of a stream, and what has changed since the
// last message. News replaces older news of the same thing, so an outage costs no memory.
// Thread-safe.
class Outbox {
 public:
  // Everything in `news` goes in one message, less a host or an inventory that has not changed.
  void Post(v1::AttachRequest news);
  // Adds to the whole state, and is no news.
  void Remember(const v1::AttemptReport& report);
  void Forget(const std::string& attempt_id);

  // Starts a stream: returns the whole state, and drops what was waiting for the last stream.
  v1::AttachRequest Open();
  // Waits for news. Returns nothing after Close.
  std::optional<v1::AttachRequest> Next();
  void Close();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool open_ = false;
  v1::Host host_;
  v1::Inventory inventory_;
  std::optional<v1::HostLoad> load_;
  struct Posted {
    v1::AttemptReport report;
    std::chrono::steady_clock::time_point time;
  };
  std::map<std::string, Posted> attempts_;
  // All but its attempts, which are in `unsent_attempts_`.
  v1::AttachRequest unsent_;
  std::map<std::string, v1::AttemptReport> unsent_attempts_;
};

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_REPORT_QUEUE_H_
