// Why a job found no result in the cache.

#ifndef SERVER_PLAN_JOBS_MISS_H_
#define SERVER_PLAN_JOBS_MISS_H_

#include "server/plan/jobs/plan_deps.h"
#include "server/storage/git/trees.h"

namespace buildml::server {

// One line for each difference between the plans' parts. A difference in the digest of the source
// or of the tags is expanded into the files or tags that changed.
std::vector<std::string> DescribeDifferences(Trees& trees, const records::ExecutionPlan& before,
                                             const records::ExecutionPlan& after);

// Compares `plan`, which has a key, with what was built before the execution `before`.
absl::StatusOr<v1::CacheExplanation> ExplainMiss(const PlanDeps& deps,
                                                 const records::ExecutionPlan& plan,
                                                 ExecutionId before);

// Where a job's result came from, or why it had to be built. Nothing if it was never prepared.
absl::StatusOr<std::optional<v1::CacheExplanation>> ExplainCache(const PlanDeps& deps,
                                                                 const records::JobRecord& job);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_MISS_H_
