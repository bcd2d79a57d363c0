// CacheService.

#ifndef SERVER_API_GRPC_CACHE_SERVICE_H_
#define SERVER_API_GRPC_CACHE_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/compile/store.h"
#include "server/loop/loop.h"
#include "server/maintenance/retention.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddCacheService(Readers& readers, Loop& loop, Retention& retention, compile::Store& compiles,
                     ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_CACHE_SERVICE_H_
