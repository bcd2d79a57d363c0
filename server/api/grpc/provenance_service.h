// ProvenanceService.

#ifndef SERVER_API_GRPC_PROVENANCE_SERVICE_H_
#define SERVER_API_GRPC_PROVENANCE_SERVICE_H_

#include "common/provenance/keys.h"
#include "server/api/grpc/service_registry.h"
#include "server/main/server.h"

namespace buildml::server {

// `core` must outlive the service.
void AddProvenanceService(Core& core, const provenance::SigningKey& key, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_PROVENANCE_SERVICE_H_
