// The budget of CPU time that all planning for one submission draws on: from reading its files to
// preparing its last job. The pipelines that one event starts are one submission.

#ifndef SERVER_PLAN_JOBS_PLANNING_BUDGET_H_
#define SERVER_PLAN_JOBS_PLANNING_BUDGET_H_

#include <memory>
#include <string>

#include "buildml/v1/runs.pb.h"
#include "common/base/work_budget.h"
#include "common/pipeline/pipeline.h"

namespace buildml::server {

// What a budget is raised by for each job that is prepared and each pipeline file that an event
// looks at. An ordinary one takes a small part of that, so that size alone never uses a budget up.
inline constexpr absl::Duration kTimePerJob = absl::Milliseconds(5);
inline constexpr absl::Duration kTimePerPipelineFile = absl::Milliseconds(50);

// The owners among which long plannings share the CPU.
std::string OwnerOfToken(const std::string& name);
std::string OwnerOfEvent(const std::string& repository, bool is_fork);

std::shared_ptr<WorkBudget> NewPlanningBudget(const pipeline::Limits& limits,
                                              const std::string& owner);

// The budget of a live run: that of its submission, and a new one after a retry or a restart. Not
// thread-safe.
class RunBudget {
 public:
  RunBudget() = default;
  explicit RunBudget(std::shared_ptr<WorkBudget> of_submission)
      : budget_(std::move(of_submission)) {}

  WorkBudget& For(const v1::Run& run, const pipeline::Limits& limits);

 private:
  std::shared_ptr<WorkBudget> budget_;
  int run_attempt_ = 1;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_PLANNING_BUDGET_H_
