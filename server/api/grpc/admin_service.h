// AdminService.

#ifndef SERVER_API_GRPC_ADMIN_SERVICE_H_
#define SERVER_API_GRPC_ADMIN_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/main/server.h"

namespace buildml::server {

void AddAdminService(Core& core, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_ADMIN_SERVICE_H_
