// FleetService.

#ifndef SERVER_API_GRPC_FLEET_SERVICE_H_
#define SERVER_API_GRPC_FLEET_SERVICE_H_

#include "server/access/auth/tokens.h"
#include "server/api/grpc/service_registry.h"
#include "server/loop/loop.h"

namespace buildml::server {

void AddFleetService(Loop& loop, Tokens& tokens, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_FLEET_SERVICE_H_
