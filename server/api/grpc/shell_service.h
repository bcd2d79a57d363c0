// ShellService.

#ifndef SERVER_API_GRPC_SHELL_SERVICE_H_
#define SERVER_API_GRPC_SHELL_SERVICE_H_

#include "server/access/auth/access.h"
#include "server/api/grpc/service_registry.h"
#include "server/main/server.h"

namespace buildml::server {

// `core` and `access` must outlive the services.
void AddShellService(Core& core, Access& access, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_SHELL_SERVICE_H_
