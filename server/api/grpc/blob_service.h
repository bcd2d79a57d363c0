// BlobService.

#ifndef SERVER_API_GRPC_BLOB_SERVICE_H_
#define SERVER_API_GRPC_BLOB_SERVICE_H_

#include "common/base/units.h"
#include "server/access/auth/access.h"
#include "server/agents/assignments.h"
#include "server/api/grpc/service_registry.h"
#include "server/api/metrics/metrics.h"
#include "server/storage/blobs/blob_store.h"

namespace buildml::server {

void AddBlobService(BlobStore& blobs, Assignments& assignments, const Access& access,
                    Metrics& metrics, Bytes max_artifact, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_BLOB_SERVICE_H_
