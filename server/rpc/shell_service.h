// ShellService.

#ifndef SERVER_RPC_SHELL_SERVICE_H_
#define SERVER_RPC_SHELL_SERVICE_H_

#include "server/access/access.h"
#include "server/control/core.h"
#include "server/rpc/service_set.h"

namespace buildml::server {

// `core` and `access` must outlive the services.
void AddShellService(Core& core, Access& access, Services& services);

}  // namespace buildml::server

#endif  // SERVER_RPC_SHELL_SERVICE_H_
