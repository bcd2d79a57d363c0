// Which jobs of a run pause for a shell.

#ifndef SERVER_PLAN_JOBS_DEBUG_HOLDS_H_
#define SERVER_PLAN_JOBS_DEBUG_HOLDS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/pipeline/pipeline.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// Sets the plan's `holds`. `cells` are those that the run has, and `longest` is the server's limit.
absl::Status PlanHolds(const v1::RunRequest& request, const std::vector<pipeline::Cell>& cells,
                       absl::Duration longest, records::RunPlan& plan);

std::optional<v1::Hold> HoldOf(const records::RunPlan& plan, const pipeline::Cell& cell);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_DEBUG_HOLDS_H_
