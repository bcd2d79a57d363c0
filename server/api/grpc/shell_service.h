// ShellService.

#ifndef SERVER_API_GRPC_SHELL_SERVICE_H_
#define SERVER_API_GRPC_SHELL_SERVICE_H_

#include "server/agents/assignments.h"
#include "server/agents/connections.h"
#include "server/api/grpc/service_registry.h"
#include "server/compile/entered_attempts.h"
#include "server/loop/loop.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddShellService(Readers& readers, Loop& loop, AgentConnections& connections,
                     Assignments& assignments, compile::EnteredAttempts& entered,
                     ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_SHELL_SERVICE_H_
