// One deadline for each of a number of names.

#ifndef SERVER_SCHEDULER_TIMERS_H_
#define SERVER_SCHEDULER_TIMERS_H_

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"

namespace buildml::server {

class Timers {
 public:
  void Set(const std::string& name, absl::Time time) {
    Clear(name);
    times_[name] = time;
    in_order_.emplace(time, name);
  }

  void Clear(const std::string& name) {
    if (const auto old = times_.extract(name)) in_order_.erase({old.mapped(), name});
  }

  bool Has(const std::string& name) const { return times_.contains(name); }

  absl::Time Next() const {
    return in_order_.empty() ? absl::InfiniteFuture() : in_order_.begin()->first;
  }

  // Takes out the names whose time has come, earliest first.
  std::vector<std::string> TakeDue(absl::Time now) {
    std::vector<std::string> due;
    while (!in_order_.empty() && Next() <= now) Clear(due.emplace_back(in_order_.begin()->second));
    return due;
  }

 private:
  absl::flat_hash_map<std::string, absl::Time> times_;
  std::set<std::pair<absl::Time, std::string>> in_order_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_TIMERS_H_
