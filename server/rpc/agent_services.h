// AgentService.

#ifndef SERVER_RPC_AGENT_SERVICES_H_
#define SERVER_RPC_AGENT_SERVICES_H_

#include "server/access/access.h"
#include "server/control/core.h"
#include "server/rpc/service_set.h"

namespace buildml::server {

void AddAgentServices(Core& core, Access& access, Services& services);

}  // namespace buildml::server

#endif  // SERVER_RPC_AGENT_SERVICES_H_
