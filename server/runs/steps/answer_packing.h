// Making what a planner has worked out small enough to keep, and charging its run for the rest.
// These functions are for the planners' threads, so that the loop does none of the work.

#ifndef SERVER_RUNS_STEPS_ANSWER_PACKING_H_
#define SERVER_RUNS_STEPS_ANSWER_PACKING_H_

#include "server/plan/jobs/plan_deps.h"
#include "server/scheduler/prepared.h"
#include "server/storage/db/runs.h"

namespace buildml::server {

// Packs the plan of a Work answer. An answer that the run has no room for becomes Refused.
Prepared::Answer PackAnswer(const PlanDeps& deps, const records::RunRecord& run,
                            const JobOrder& order, Prepared::Answer answer);

PackedPins PackPins(const PlanDeps& deps, const v1::Run& run, Pins pins);

// Roughly the bytes that the loop has to store for a packed answer.
Bytes BytesToStore(const Prepared::Answer& answer);

}  // namespace buildml::server

#endif  // SERVER_RUNS_STEPS_ANSWER_PACKING_H_
