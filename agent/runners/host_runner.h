// Running a job as plain processes.

#ifndef AGENT_RUNNERS_HOST_RUNNER_H_
#define AGENT_RUNNERS_HOST_RUNNER_H_

#include "absl/status/statusor.h"
#include "agent/runners/job.h"
#include "agent/runners/watch.h"

namespace buildml::agent {

// Runs `run` and `finally`, and returns when every process they started is gone. It adopts and
// reaps all descendants of the calling process, so only a supervisor may call it.
absl::StatusOr<v1::Outcome> RunOnHost(const Job& job, Watch& watch);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_HOST_RUNNER_H_
