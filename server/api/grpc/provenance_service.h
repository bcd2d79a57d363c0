// ProvenanceService.

#ifndef SERVER_API_GRPC_PROVENANCE_SERVICE_H_
#define SERVER_API_GRPC_PROVENANCE_SERVICE_H_

#include "common/provenance/keys.h"
#include "server/api/grpc/service_registry.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddProvenanceService(Readers& readers, const provenance::SigningKey& key,
                          ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_PROVENANCE_SERVICE_H_
