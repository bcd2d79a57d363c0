// Turns SIGINT, SIGTERM and SIGHUP into a request to stop, so that work can clean up. Thread-safe.

#ifndef CLIENT_TERMINAL_INTERRUPT_H_
#define CLIENT_TERMINAL_INTERRUPT_H_

#include <functional>
#include <list>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace buildml::client {

// From now on the first SIGINT, SIGTERM or SIGHUP is only recorded, and a second ends the program.
// Call it before any thread starts.
absl::Status CatchInterrupts();

// The signal that came, or 0.
int InterruptSignal();
inline bool Interrupted() { return InterruptSignal() != 0; }

// The kCancelled error that interrupted work returns.
absl::Status InterruptedError();

// Sleeps, unless interrupted.
absl::Status Pause(absl::Duration duration);

// Waits until one of `fds` is readable, unless interrupted.
absl::Status AwaitInput(std::initializer_list<int> fds,
                        absl::Duration timeout = absl::InfiniteDuration());

// While this object lives, an interrupt calls `action` on another thread. If an interrupt has come
// already, the constructor calls `action`.
class OnInterrupt {
 public:
  explicit OnInterrupt(std::function<void()> action);
  OnInterrupt(const OnInterrupt&) = delete;
  OnInterrupt& operator=(const OnInterrupt&) = delete;
  ~OnInterrupt();

 private:
  std::list<std::function<void()>>::iterator entry_;
};

}  // namespace buildml::client

#endif  // CLIENT_TERMINAL_INTERRUPT_H_
