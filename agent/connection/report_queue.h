// The queue of reports that wait for the server.

#ifndef AGENT_CONNECTION_REPORT_QUEUE_H_
#define AGENT_CONNECTION_REPORT_QUEUE_H_

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "buildml/v1/agent.pb.h"
#include "common/base/condition_variable.h"

namespace buildml::agent {

// Keeps the agent's whole state, for the first message of a stream, and what has changed since the
// last message. News replaces older news of the same thing, so an outage costs no memory.
// Thread-safe.
class ReportQueue {
 public:
  // Queues `news`, leaving out a host or an inventory that has not changed. It goes in one message,
  // but for reports that would make that too large.
  void Post(v1::AttachRequest news);
  // Stores `report` for the first message of the next stream, without sending it on this one.
  void Remember(const v1::AttemptReport& report);
  void Forget(const std::string& attempt_id);

  // Starts a stream: returns the whole state, and drops what was waiting for the last stream. If
  // the state is large, some ended attempts are shown as uploading, and Next gives their ends.
  v1::AttachRequest Open();
  // Waits for news. Returns nothing after Close.
  std::optional<v1::AttachRequest> Next();
  void Close();

 private:
  absl::Mutex mutex_;
  ConditionVariable changed_;
  bool open_ ABSL_GUARDED_BY(mutex_) = false;
  v1::Host host_ ABSL_GUARDED_BY(mutex_);
  v1::Inventory inventory_ ABSL_GUARDED_BY(mutex_);
  std::optional<v1::HostLoad> load_ ABSL_GUARDED_BY(mutex_);
  struct Posted {
    v1::AttemptReport report;
    std::chrono::steady_clock::time_point time;
  };
  std::map<std::string, Posted> attempts_ ABSL_GUARDED_BY(mutex_);
  // The changes since the last message, except those of attempts, which are in `unsent_attempts_`.
  v1::AttachRequest unsent_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, v1::AttemptReport> unsent_attempts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_REPORT_QUEUE_H_
