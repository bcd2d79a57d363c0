#include "common/base/keyed_lock.h"

#include <chrono>

namespace buildml {

absl::Status KeyedLock::With(const std::string& key, const std::function<bool()>& cancelled,
                             const std::function<absl::Status()>& work) {
  std::unique_lock lock(mutex_);
  while (!held_.insert(key).second) {
    if (cancelled()) return absl::CancelledError("cancelled");
    released_.wait_for(lock, std::chrono::milliseconds(100));
  }
  lock.unlock();
  absl::Status status = work();
  lock.lock();
  held_.erase(key);
  released_.notify_all();
  return status;
}

}  // namespace buildml
