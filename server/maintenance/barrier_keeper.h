// Has the bucket brought up to date whenever someone waits at the barrier.

#ifndef SERVER_MAINTENANCE_BARRIER_KEEPER_H_
#define SERVER_MAINTENANCE_BARRIER_KEEPER_H_

#include <functional>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "server/loop/barrier.h"
#include "server/maintenance/failure_logger.h"

namespace buildml::server {

// Enables the barrier, serves it on a thread of its own while it lives, and then closes it.
class BarrierKeeper {
 public:
  // One round. It succeeds once the bucket has all that was committed before the call.
  using Copy = std::function<absl::Status(const std::function<bool()>& cancelled)>;

  struct Stats {
    int64_t rounds = 0;
    int64_t failed_rounds = 0;
    // The time of all rounds together.
    absl::Duration busy;
    // How long the rounds since the last that succeeded have taken so far.
    absl::Duration behind;
    int64_t waiting = 0;
  };

  // Once rounds have not succeeded for `patience`, the waiters who can be refused are.
  BarrierKeeper(Barrier& barrier, Copy copy, absl::Duration patience = absl::Seconds(20));
  ~BarrierKeeper();

  Stats stats() const;

 private:
  // Each returns how long to wait before its next run.
  absl::Duration RunRound();
  absl::Duration RefuseIfStalled();

  Barrier& barrier_;
  const Copy copy_;
  const absl::Duration patience_;

  mutable absl::Mutex mutex_;
  Stats stats_ ABSL_GUARDED_BY(mutex_);
  // The times are on SteadyNow's clock.
  std::optional<absl::Time> behind_since_ ABSL_GUARDED_BY(mutex_);

  // Only `rounds_` uses these. A round that failed is tried again even if its waiters have gone.
  std::optional<int64_t> failed_mark_;
  absl::Time next_round_ = absl::InfinitePast();
  FailureLogger failures_{"copy the latest commits to the bucket"};

  PeriodicTask rounds_;
  PeriodicTask watchdog_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_BARRIER_KEEPER_H_
