// Hides other repositories' work on the fleet from a token that is limited to some repositories.

#ifndef SERVER_ACCESS_AUTH_VISIBILITY_H_
#define SERVER_ACCESS_AUTH_VISIBILITY_H_

#include "buildml/v1/fleet.pb.h"
#include "server/access/auth/caller.h"

namespace buildml::server {

// Clears the agent's jobs, and the reasons for its state and its nodes', unless the caller sees
// everything, since they may mention any repository.
inline void HideOthersJobs(const Caller& caller, v1::Agent& agent) {
  if (caller.SeesEverything()) return;
  agent.clear_jobs();
  agent.clear_reason();
  for (v1::NodeGroupUse& group : *agent.mutable_node_groups()) group.clear_problems();
}

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_VISIBILITY_H_
