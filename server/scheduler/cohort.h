// Agents that are alike, so that a need is checked once for all of them.

#ifndef SERVER_SCHEDULER_COHORT_H_
#define SERVER_SCHEDULER_COHORT_H_

#include <map>
#include <string>
#include <utility>

#include "server/scheduler/agent.h"
#include "server/scheduler/free_index.h"

namespace buildml::server {

// A cohort's members offer the same and are in service for the same needs. They differ in their
// images and a little in size, which Agent::Suits checks. Fleet never shows an empty cohort.
class Cohort {
 public:
  using ByName = std::map<absl::string_view, Agent*>;
  using ByIdleTime = std::map<std::pair<absl::Time, absl::string_view>, Agent*>;

  // A text that is equal for the agents of one cohort.
  static std::string KeyOf(const Agent& agent);
  explicit Cohort(const Agent& first);

  // The host that stands for all members. Its sizes are rounded up: no member has more, and each
  // has over seven eighths.
  const v1::Host& offer() const { return offer_; }
  const Agent& sample() const { return *members_.begin()->second; }
  const ByName& members() const { return members_; }
  // The members, by when all their attempts are expected to have ended.
  const ByIdleTime& by_idle_time() const { return by_idle_time_; }
  // The members' free resources. A member that is out of service has none here.
  const FreeIndex& free_index() const { return free_index_; }

  void Add(Agent& agent);
  void Remove(Agent& agent);
  // Indexes a member again after a change to its allocations.
  void Update(Agent& agent);

 private:
  v1::Host offer_;
  ByName members_;
  ByIdleTime by_idle_time_;
  FreeIndex free_index_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_COHORT_H_
