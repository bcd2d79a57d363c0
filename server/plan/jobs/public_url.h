// The address at which people reach the server's pages.

#ifndef SERVER_PLAN_JOBS_PUBLIC_URL_H_
#define SERVER_PLAN_JOBS_PUBLIC_URL_H_

#include <cstdint>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"

namespace buildml::server {

// It is no plain setting, since by default it has the port that the server was given. Thread-safe.
class PublicUrl {
 public:
  void Set(const std::string& url) {
    const absl::MutexLock lock(&mutex_);
    url_ = std::string(absl::StripSuffix(url, "/"));
  }

  std::string OfRun(int64_t run_id) const {
    const absl::MutexLock lock(&mutex_);
    return absl::StrCat(url_, "/runs/", run_id);
  }

 private:
  mutable absl::Mutex mutex_;
  std::string url_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_PUBLIC_URL_H_
