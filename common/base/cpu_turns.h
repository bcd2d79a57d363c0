// Turns at the CPU for long computations, so that they leave cores free for everything else.

#ifndef COMMON_BASE_CPU_TURNS_H_
#define COMMON_BASE_CPU_TURNS_H_

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/condition_variable.h"

namespace buildml {

// Lets a few threads compute at a time. Owners are served in rotation, and each owner's oldest
// computation first, so that its others do not grow in memory meanwhile. A turn ends by itself, so
// a thread that blocks during one holds up nobody. Thread-safe.
class CpuTurns {
 public:
  explicit CpuTurns(int at_once, absl::Duration length = absl::Milliseconds(10))
      : length_(length), turns_(at_once) {}

  // The turns of this process, for half of its cores.
  static CpuTurns& OfProcess();

  // Waits until the calling thread has a turn, and returns when that ends, by SteadyNow. A lower
  // `age` is an older computation. Returns nothing once `cancelled` is true.
  std::optional<absl::Time> Take(const std::string& owner, int64_t age,
                                 const std::function<bool()>& cancelled);
  // Gives up the calling thread's turn, unless it calls Take again at once.
  void Leave();

  size_t waiting() const;

 private:
  struct Turn {
    std::thread::id holder;
    absl::Time end = absl::InfinitePast();
    // Another thread may have the turn from this time on.
    absl::Time free = absl::InfinitePast();
  };
  struct Waiter {
    std::string owner;
    // The owner's place in the rotation.
    int64_t place = 0;
    int64_t age = 0;
    ConditionVariable wake;
  };

  Waiter& First() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t PlaceOf(const std::string& owner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendToBack(const std::string& owner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration length_;
  mutable absl::Mutex mutex_;
  std::vector<Turn> turns_ ABSL_GUARDED_BY(mutex_);
  std::list<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  int64_t last_place_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace buildml

#endif  // COMMON_BASE_CPU_TURNS_H_
