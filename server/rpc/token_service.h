// TokenService and AuditService.

#ifndef SERVER_RPC_TOKEN_SERVICE_H_
#define SERVER_RPC_TOKEN_SERVICE_H_

#include "server/access/access.h"
#include "server/rpc/service_set.h"

namespace buildml::server {

void AddTokenServices(Access& access, Services& services);

}  // namespace buildml::server

#endif  // SERVER_RPC_TOKEN_SERVICE_H_
