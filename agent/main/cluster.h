// "buildagent-ml cluster": running a server's jobs as Pods.

#ifndef AGENT_MAIN_CLUSTER_H_
#define AGENT_MAIN_CLUSTER_H_

#include "absl/status/status.h"
#include "agent/cluster/service/controller_settings.h"

namespace buildml::agent {

// Runs until SIGINT or SIGTERM, or until the server refuses the controller. Its Pods go on.
absl::Status ServeCluster(const ControllerFlags& flags);

}  // namespace buildml::agent

#endif  // AGENT_MAIN_CLUSTER_H_
