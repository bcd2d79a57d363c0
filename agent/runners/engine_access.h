// A job's `engine`: letting it start containers, and removing them afterwards.

#ifndef AGENT_RUNNERS_ENGINE_ACCESS_H_
#define AGENT_RUNNERS_ENGINE_ACCESS_H_

#include "absl/status/statusor.h"
#include "agent/gateway/gateway.h"
#include "agent/runners/job.h"

namespace buildml::agent {

// Opens the job's gateway, and adds the variables that lead to it to the launch, on disk too. It
// changes the working folder, so only a supervisor may call it.
absl::StatusOr<Gateway> OpenEngineAccess(Job& job);

// Removes all that the job made through its gateway, which must have ended.
absl::Status RemoveJobsContainers(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_ENGINE_ACCESS_H_
