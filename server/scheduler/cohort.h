// Groups of agents that are alike, so that a job's requirements are checked once for each group.

#ifndef SERVER_SCHEDULER_COHORT_H_
#define SERVER_SCHEDULER_COHORT_H_

#include <map>
#include <string>
#include <utility>

#include "server/scheduler/agent.h"
#include "server/scheduler/free_index.h"

namespace buildml::server {

// A group of agents that offer the same resources and are in service for the same kinds of job.
// Members differ in their images and a little in size, which Agent::Suits checks. Fleet removes a
// cohort when its last member leaves.
class Cohort {
 public:
  using ByName = std::map<absl::string_view, Agent*>;
  using ByIdleTime = std::map<std::pair<absl::Time, absl::string_view>, Agent*>;

  // A text that is equal for the agents of one cohort.
  static std::string KeyOf(const Agent& agent);
  explicit Cohort(const Agent& first);

  // A host description that stands for all members. Its CPUs, memory and disk are rounded up: no
  // member has more, and each has over seven eighths of them.
  const v1::Host& offer() const { return offer_; }
  const Agent& sample() const { return *members_.begin()->second; }
  const ByName& members() const { return members_; }
  // The members, by when all their attempts are expected to have ended.
  const ByIdleTime& by_idle_time() const { return by_idle_time_; }
  // The members' free resources. A member that is out of service has none here.
  const FreeIndex& free_index() const { return free_index_; }
  // False if the members are nodes, and their cluster takes no Pod of that size for now.
  bool MayAdmit(const FreeIndex::Amounts& wanted) const;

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
