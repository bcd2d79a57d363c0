// AdminService.

#ifndef SERVER_RPC_ADMIN_SERVICE_H_
#define SERVER_RPC_ADMIN_SERVICE_H_

#include "server/control/core.h"
#include "server/rpc/service_set.h"

namespace buildml::server {

void AddAdminService(Core& core, Services& services);

}  // namespace buildml::server

#endif  // SERVER_RPC_ADMIN_SERVICE_H_
