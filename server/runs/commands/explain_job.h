// RunService.ExplainJob.

#ifndef SERVER_RUNS_COMMANDS_EXPLAIN_JOB_H_
#define SERVER_RUNS_COMMANDS_EXPLAIN_JOB_H_

#include "server/loop/loop.h"
#include "server/plan/jobs/plan_deps.h"

namespace buildml::server {

absl::StatusOr<v1::ExplainJobResponse> ExplainJob(const PlanDeps& deps, Loop& loop,
                                                  const v1::ExplainJobRequest& request);

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMMANDS_EXPLAIN_JOB_H_
