// Finding faults in a run's tags before anything is built.

#ifndef SERVER_PLAN_JOBS_TAG_CHECK_H_
#define SERVER_PLAN_JOBS_TAG_CHECK_H_

#include "server/plan/jobs/submission.h"

namespace buildml::server {

// Refuses a tag that is invalid, that two jobs would write, or that the run may not write, and a
// bake file that cannot be evaluated, wherever that is known already. Errors are kInvalidArgument.
absl::Status CheckTags(const PlanDeps& deps, const Draft& draft);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_TAG_CHECK_H_
