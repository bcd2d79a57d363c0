// ComparisonService.

#ifndef SERVER_API_GRPC_COMPARISON_SERVICE_H_
#define SERVER_API_GRPC_COMPARISON_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/runs/commands/run_commands.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

void AddComparisonService(Readers& readers, const Mirrors& mirrors, BlobStore& blobs,
                          RunCommands& runs, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_COMPARISON_SERVICE_H_
