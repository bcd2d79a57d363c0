#include "common/base/keyed_lock.h"

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"

namespace buildml {

absl::Status KeyedLock::With(const std::string& key, const std::function<bool()>& cancelled,
                             const std::function<absl::Status()>& work) {
  if (!Acquire(key, cancelled)) return absl::CancelledError("cancelled");
  const absl::Cleanup release = [&] {
    const absl::MutexLock lock(&mutex_);
    locked_keys_.erase(key);
    released_.SignalAll();
  };
  return work();
}

bool KeyedLock::Acquire(const std::string& key, const std::function<bool()>& cancelled) {
  const absl::MutexLock lock(&mutex_);
  while (!locked_keys_.insert(key).second) {
    if (cancelled()) return false;
    released_.WaitWithTimeout(&mutex_, absl::Milliseconds(100));
  }
  return true;
}

}  // namespace buildml
