// IndexService.

#ifndef SERVER_API_GRPC_INDEX_SERVICE_H_
#define SERVER_API_GRPC_INDEX_SERVICE_H_

#include "server/access/policy/required_approvals.h"
#include "server/api/grpc/service_registry.h"
#include "server/loop/loop.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddIndexService(Readers& readers, Loop& loop, const std::vector<RequiredApproval>& approvals,
                     ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_INDEX_SERVICE_H_
