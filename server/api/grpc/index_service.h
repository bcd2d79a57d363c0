// IndexService.

#ifndef SERVER_API_GRPC_INDEX_SERVICE_H_
#define SERVER_API_GRPC_INDEX_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/main/server.h"

namespace buildml::server {

// `core` must outlive the services.
void AddIndexService(Core& core, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_INDEX_SERVICE_H_
