// One lock per name.

#ifndef COMMON_BASE_KEYED_LOCK_H_
#define COMMON_BASE_KEYED_LOCK_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/status.h"

namespace buildml {

// Thread-safe.
class KeyedLock {
 public:
  // Calls `work` while no other call with this key does. While it waits it asks `cancelled`,
  // which must not use this lock; true is kCancelled.
  absl::Status With(const std::string& key, const std::function<bool()>& cancelled,
                    const std::function<absl::Status()>& work);

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  std::set<std::string> held_;
};

}  // namespace buildml

#endif  // COMMON_BASE_KEYED_LOCK_H_
