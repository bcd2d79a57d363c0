// Running a job in a container.

#ifndef AGENT_RUNNERS_CONTAINER_RUNNER_H_
#define AGENT_RUNNERS_CONTAINER_RUNNER_H_

#include "absl/status/statusor.h"
#include "agent/runners/job.h"
#include "agent/runners/watch.h"

namespace buildml::agent {

// Runs `run` and `finally`, and returns when every process in the container is gone. A container
// that ended by itself is left for the caller to remove, so that the outcome need not wait for
// that. An error is the host's fault.
absl::StatusOr<v1::Outcome> RunInContainer(const Job& job, Watch& watch);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_CONTAINER_RUNNER_H_
