// A job's `wheel.max_growth`, with the wheels that it is measured against.

#ifndef SERVER_PLAN_JOBS_GROWTH_LIMIT_H_
#define SERVER_PLAN_JOBS_GROWTH_LIMIT_H_

#include <optional>
#include <string>

#include "common/pipeline/job.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Nothing for a job without `wheel.max_growth`. `name` is its cell's.
absl::StatusOr<std::optional<records::GrowthLimit>> PlanGrowthLimit(Readers& readers,
                                                                    const v1::Run& run,
                                                                    const records::RunPlan& plan,
                                                                    const std::string& name,
                                                                    const pipeline::Job& job);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_GROWTH_LIMIT_H_
