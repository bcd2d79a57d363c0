// Pairs a user's call for a shell with the agent's call that serves it.

#ifndef SERVER_RUNS_SHELL_RENDEZVOUS_H_
#define SERVER_RUNS_SHELL_RENDEZVOUS_H_

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "buildml/v1/shell.pb.h"
#include "common/base/condition_variable.h"

namespace buildml::server {

// An agent's ServeShell call. One thread may read while another writes, and any may cancel.
struct ShellStream {
  std::function<bool(v1::ServeShellRequest&)> read;
  std::function<bool(const v1::ServeShellResponse&)> write;
  std::function<void()> cancel;
};

// Thread-safe.
class Rendezvous {
 public:
  struct ShellSession {
    std::string attempt_id;
    // Sends the agent its order.
    std::function<absl::Status(const std::string& shell_id)> order;
    // Asked several times a second while the agent has not come; an error ends the wait. It is
    // called under the lock that all sessions share, so it must not block.
    std::function<absl::Status()> keep_waiting;
    std::function<absl::Status(const ShellStream&)> talk;
  };

  // Serves the user's call: orders the shell, waits for the agent to Arrive, and calls
  // `session.talk`. Returns the result of `talk`, or the error that kept it from being called.
  absl::Status Await(const ShellSession& session);

  // Serves the agent's call: lends `stream` to the Await for `shell_id`, if `may` allows it for the
  // attempt, and returns when that is done with it. kNotFound: nobody waits, or another call has
  // come first.
  absl::Status Arrive(const std::string& shell_id, const ShellStream& stream,
                      const std::function<absl::Status(const std::string& attempt_id)>& may);

 private:
  struct Waiter {
    std::string attempt_id;
    const ShellStream* stream = nullptr;
  };

  absl::StatusOr<const ShellStream*> WaitForStream(const std::string& shell_id,
                                                   const ShellSession& session);
  absl::StatusOr<Waiter*> FindWaiter(const std::string& shell_id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  ConditionVariable changed_;
  // The waiting Await calls, by shell id.
  std::map<std::string, Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_SHELL_RENDEZVOUS_H_
