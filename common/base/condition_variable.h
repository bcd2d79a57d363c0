// A condition variable for absl::Mutex whose timed waits go by the steady clock. Abseil's own go by
// the wall clock, so they oversleep by as much as a host's clock is set back.

#ifndef COMMON_BASE_CONDITION_VARIABLE_H_
#define COMMON_BASE_CONDITION_VARIABLE_H_

#include <algorithm>
#include <condition_variable>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace buildml {

// Thread-safe. A wait may end for no reason, so callers check their condition in a loop.
class ConditionVariable {
 public:
  void Signal() { changed_.notify_one(); }
  void SignalAll() { changed_.notify_all(); }

  void Wait(absl::Mutex* mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    HeldLock lock = {mutex};
    changed_.wait(lock);
  }

  // Returns whether the time ran out. No wait lasts more than a day.
  bool WaitWithTimeout(absl::Mutex* mutex, absl::Duration timeout)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    HeldLock lock = {mutex};
    const absl::Duration bounded = std::clamp(timeout, absl::ZeroDuration(), absl::Hours(24));
    return changed_.wait_for(lock, absl::ToChronoNanoseconds(bounded)) == std::cv_status::timeout;
  }

 private:
  // Gives a held mutex the two functions that the standard library calls during a wait.
  struct HeldLock {
    // NOLINTBEGIN(readability-identifier-naming)
    void lock() const ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex->Lock(); }
    void unlock() const ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex->Unlock(); }
    // NOLINTEND(readability-identifier-naming)

    absl::Mutex* mutex;
  };

  std::condition_variable_any changed_;
};

}  // namespace buildml

#endif  // COMMON_BASE_CONDITION_VARIABLE_H_
