// A bounded memory of answers that took time to work out.

#ifndef SERVER_STORAGE_GIT_QUERY_CACHE_H_
#define SERVER_STORAGE_GIT_QUERY_CACHE_H_

#include <map>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/units.h"

namespace buildml::server {

// A cache of answers by question, which forgets everything when it is full. Thread-safe.
class GitQueryCache {
 public:
  // `room` limits the total size of the questions and their answers.
  explicit GitQueryCache(Bytes room) : room_(room) {}

  std::optional<std::string> Find(const std::string& question) const;
  void Remember(const std::string& question, const std::string& answer);

 private:
  const Bytes room_;
  mutable absl::Mutex mutex_;
  std::map<std::string, std::string> answers_ ABSL_GUARDED_BY(mutex_);
  Bytes used_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_QUERY_CACHE_H_
