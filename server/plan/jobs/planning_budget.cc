#include "server/plan/jobs/planning_budget.h"

#include <utility>

#include "common/base/cpu_turns.h"
#include "server/scheduler/pools.h"

namespace buildml::server {

std::string OwnerOfToken(const std::string& name) { return "token " + name; }

std::string OwnerOfEvent(const std::string& repository, bool is_fork) {
  return (is_fork ? "forks of " : "events of ") + repository;
}

std::shared_ptr<WorkBudget> NewPlanningBudget(const pipeline::Limits& limits,
                                              const std::string& owner) {
  return std::make_shared<WorkBudget>(WorkBudget::Terms{
      .limit = limits.planning_time,
      .task = "planning",
      .advice = "use fewer cells or patterns, move the work into a job's script, or have "
                "limits.planning_time raised",
      .turns = &CpuTurns::OfProcess(),
      .owner = owner});
}

WorkBudget& RunBudget::For(const v1::Run& run, const pipeline::Limits& limits) {
  if (std::exchange(run_attempt_, run.attempt()) != run.attempt() || budget_ == nullptr) {
    budget_ = NewPlanningBudget(
        limits, run.delivery_id() == 0 ? OwnerOfToken(run.actor())
                                       : OwnerOfEvent(run.repository(), IsForkScope(run.scope())));
  }
  return *budget_;
}

}  // namespace buildml::server
