// The signals that ask this process to stop.

#ifndef AGENT_OS_SIGNALS_H_
#define AGENT_OS_SIGNALS_H_

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml::agent {

// The exit statuses of processes that SIGKILL, SIGTERM and SIGHUP have ended.
inline constexpr int kKilledStatus = 128 + 9;
inline constexpr int kTerminatedStatus = 128 + 15;
inline constexpr int kHungUpStatus = 128 + 1;

// Takes over SIGCHLD, SIGHUP, SIGINT and SIGTERM, in a process with one thread.
class SignalReceiver {
 public:
  static absl::StatusOr<SignalReceiver> Create();
  // Lets signals act as they did before Create. One that came meanwhile then ends the process.
  static bool Restore();

  // Readable when a signal has come, which includes the end of a child.
  int fd() const { return fd_.get(); }
  // Consumes the signals so far, and returns whether any of them asks this process to stop.
  bool TakeStopRequests();

 private:
  Fd fd_;
};

// Whether a blocked SIGINT or SIGTERM is waiting to be handled.
bool IsStopPending();
// Sends this process SIGTERM.
void RequestOwnStop();

}  // namespace buildml::agent

#endif  // AGENT_OS_SIGNALS_H_
