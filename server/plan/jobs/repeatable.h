// Whether a job is safe to stop and start again.

#ifndef SERVER_PLAN_JOBS_REPEATABLE_H_
#define SERVER_PLAN_JOBS_REPEATABLE_H_

#include "buildml/store/v1/records.pb.h"
#include "common/pipeline/job.h"

namespace buildml::server {

// What a job has besides its own keys that bears on repeating it.
struct RepeatFacts {
  bool is_held = false;
  bool needs_approval = false;
  bool has_concurrency_group = false;
};

// Sets only `repeatable` and `why_not_repeatable`.
store::v1::PreemptionTerms PlanRepeating(const pipeline::Job& job, const RepeatFacts& facts);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_REPEATABLE_H_
