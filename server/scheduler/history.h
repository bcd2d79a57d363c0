// A job's profile: how its executions add to it, and how it sizes the next one.

#ifndef SERVER_SCHEDULER_HISTORY_H_
#define SERVER_SCHEDULER_HISTORY_H_

#include <optional>
#include <string>

#include "server/scheduler/fit.h"

namespace buildml::server {

// The script time that is assumed for a job that has never succeeded.
inline constexpr absl::Duration kUnknownRunTime = absl::Minutes(10);

// The script's time on a host with or without its caches, if any is known.
std::optional<absl::Duration> LearnedRunTime(const records::Profile& profile, bool warm);

// Folds an ended execution into its job's profile.
void Learn(const records::ExecutionPlan& plan, const records::ExecutionRecord& ended,
           records::Profile& profile);

// Clears the parallelism cap and raised memory that the job got for running out of memory, if it
// now asks for other CPUs or memory, or no longer has out-of-memory retries.
void ForgetStaleLimits(const records::ExecutionPlan& plan, records::Profile& profile);

// Sizes a job by its history, which may raise the memory limit in `need`. `largest_memory` bounds
// that, so that the job still fits a fleet that has shrunk.
Sizing SizeByHistory(const v1::JobSpec& spec, const records::Profile& profile, Bytes largest_memory,
                     HostRequirements& need);

// Adjusts `profile` after `attempt` ran out of memory: half the parallelism, or else twice the
// memory. False if there is nothing left to try.
bool EaseMemory(const v1::Attempt& attempt, Bytes largest_memory, records::Profile& profile);

// Describes how `grant` was adjusted after the job ran out of memory, as in "with MAX_JOBS=2" or
// "with 8 GiB of memory". Empty if it was not.
std::string DescribeEasing(const records::Profile& profile, const v1::Grant& grant);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_HISTORY_H_
