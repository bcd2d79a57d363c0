// CompileCacheService and ProfileService.

#ifndef SERVER_API_GRPC_COMPILE_CACHE_SERVICE_H_
#define SERVER_API_GRPC_COMPILE_CACHE_SERVICE_H_

#include "server/agents/assignments.h"
#include "server/api/grpc/service_registry.h"
#include "server/compile/entered_attempts.h"
#include "server/compile/leases.h"
#include "server/compile/store.h"

namespace buildml::server {

void AddCompileCacheServices(Readers& readers, const Assignments& assignments,
                             const compile::AttemptAccess& attempts,
                             const compile::EnteredAttempts& entered, compile::Store& store,
                             compile::Leases& leases, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_COMPILE_CACHE_SERVICE_H_
