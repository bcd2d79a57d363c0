// TokenService and AuditService.

#ifndef SERVER_API_GRPC_TOKEN_SERVICE_H_
#define SERVER_API_GRPC_TOKEN_SERVICE_H_

#include "server/access/auth/access.h"
#include "server/api/grpc/service_registry.h"

namespace buildml::server {

void AddTokenServices(Access& access, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_TOKEN_SERVICE_H_
