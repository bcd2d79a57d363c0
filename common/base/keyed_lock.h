// One lock per name.

#ifndef COMMON_BASE_KEYED_LOCK_H_
#define COMMON_BASE_KEYED_LOCK_H_

#include <functional>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "common/base/condition_variable.h"

namespace buildml {

// A set of locks, each named by a key. Thread-safe.
class KeyedLock {
 public:
  // Calls `work` while no other call with this key does. `cancelled` is polled during the wait and
  // must not use this lock; if it returns true, the result is kCancelled.
  absl::Status With(const std::string& key, const std::function<bool()>& cancelled,
                    const std::function<absl::Status()>& work);

 private:
  // Waits for the lock of `key` and takes it. False if the wait was cancelled.
  bool Acquire(const std::string& key, const std::function<bool()>& cancelled);

  absl::Mutex mutex_;
  ConditionVariable released_;
  std::set<std::string> locked_keys_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml

#endif  // COMMON_BASE_KEYED_LOCK_H_
