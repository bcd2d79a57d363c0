// The server's step for one job: copying images, and moving tags to them.

#ifndef SERVER_CONTROL_RELEASE_H_
#define SERVER_CONTROL_RELEASE_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "server/control/loop.h"
#include "server/plan/tools.h"

namespace buildml::server {

// Lets one thread at a time work on a tag.
class TagLocks {
 public:
  absl::Status With(const std::string& tag, const std::function<absl::Status()>& work);

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  std::set<std::string> held_;
};

// Carries out the job's `release`, and blocks meanwhile. Doing it again after a crash does no harm.
Released Release(const PlanTools& tools, Loop& loop, TagLocks& locks, const JobOrder& order,
                 const std::function<bool()>& cancelled);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_RELEASE_H_
