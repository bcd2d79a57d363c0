// The kernel's timer that ends a holder before another server can take its lease.

#ifndef SERVER_FAILOVER_FENCE_H_
#define SERVER_FAILOVER_FENCE_H_

#include <ctime>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace buildml::server::failover {

// The time since boot. Unlike SteadyNow, it goes on while the machine is suspended.
absl::Time BootNow();

// Sends this process SIGKILL at a deadline. That needs none of its threads, so it also ends a
// process that is stopped or stuck. The first process of a PID namespace ignores it. Thread-safe.
class Fence {
 public:
  static absl::StatusOr<std::unique_ptr<Fence>> Create();
  explicit Fence(timer_t timer) : timer_(timer) {}
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence() { timer_delete(timer_); }

  // `deadline` is on BootNow's clock.
  void Set(absl::Time deadline);
  [[noreturn]] static void EndProcessNow();

 private:
  timer_t timer_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_FENCE_H_
