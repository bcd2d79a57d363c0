// QuotaService.

#ifndef SERVER_API_GRPC_QUOTA_SERVICE_H_
#define SERVER_API_GRPC_QUOTA_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/loop/loop.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddQuotaService(Readers& readers, Loop& loop, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_QUOTA_SERVICE_H_
