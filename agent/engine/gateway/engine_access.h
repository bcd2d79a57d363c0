// A job's `engine`: letting it start containers, and removing them afterwards.

#ifndef AGENT_ENGINE_GATEWAY_ENGINE_ACCESS_H_
#define AGENT_ENGINE_GATEWAY_ENGINE_ACCESS_H_

#include "absl/status/statusor.h"
#include "agent/engine/gateway/gateway.h"
#include "agent/state/job.h"

namespace buildml::agent {

// Both functions open the job's gateway, and add variables such as DOCKER_HOST to `job.launch` and
// its record on disk. They change the working folder, so only a supervisor may call them.
absl::StatusOr<Gateway> OpenGatewayForHostJob(Job& job);
absl::StatusOr<Gateway> OpenGatewayForContainerJob(Job& job);

// Removes all that the job made through its gateway, which must have ended.
absl::Status RemoveJobsContainers(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_GATEWAY_ENGINE_ACCESS_H_
