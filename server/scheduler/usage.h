// How much of the fleet each repository and scope is using, for fair share.

#ifndef SERVER_SCHEDULER_USAGE_H_
#define SERVER_SCHEDULER_USAGE_H_

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/scheduler/agent.h"

namespace buildml::server {

class Usage {
 public:
  // By repository and scope. An empty scope stands for all of the repository's.
  using Used = absl::flat_hash_map<std::pair<std::string, std::string>, Capacity>;

  const Capacity& capacity() const { return capacity_; }
  const Used& used() const { return used_; }
  void SetCapacity(const Capacity& capacity) { capacity_ = capacity; }
  // `sign` is 1 when an attempt starts and -1 when it ends.
  void Charge(const v1::JobSpec& spec, int sign);
  // The greater of a scope's fractions of the CPUs and of the devices. An empty scope means all of
  // the repository's.
  double Fraction(const std::string& repository, const std::string& scope) const;

 private:
  Capacity capacity_;
  Used used_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_USAGE_H_
