// Where a user's call waits for the agent's.

#ifndef SERVER_RUNS_SHELL_RENDEZVOUS_H_
#define SERVER_RUNS_SHELL_RENDEZVOUS_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "buildml/v1/shell.pb.h"

namespace buildml::server {

// An agent's ServeShell call. One thread may read while another writes, and any may cancel.
struct AgentLine {
  std::function<bool(v1::ServeShellRequest&)> read;
  std::function<bool(const v1::ServeShellResponse&)> write;
  std::function<void()> cancel;
};

// Thread-safe.
class Rendezvous {
 public:
  struct Visit {
    std::string attempt_id;
    // Sends the agent its order.
    std::function<absl::Status(const std::string& shell_id)> order;
    // Asked several times a second while the agent has not come; an error ends the wait. It is
    // called under the lock that all visits share, so it must not block.
    std::function<absl::Status()> keep_waiting;
    std::function<absl::Status(const AgentLine&)> talk;
  };

  // For the user's call. Returns what `talk` does, or the error that kept it from being called.
  absl::Status Await(const Visit& visit);

  // For the agent's call. Lends `line` to whoever waits, if `may` allows it for the attempt, and
  // returns when they are done with it. kNotFound: nobody waits, or another has come first.
  absl::Status Arrive(const std::string& shell_id, const AgentLine& line,
                      const std::function<absl::Status(const std::string& attempt_id)>& may);

 private:
  struct Place {
    std::string attempt_id;
    const AgentLine* line = nullptr;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  // By shell id.
  std::map<std::string, Place> places_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_SHELL_RENDEZVOUS_H_
