// ProvenanceService.

#ifndef SERVER_RPC_PROVENANCE_SERVICE_H_
#define SERVER_RPC_PROVENANCE_SERVICE_H_

#include "common/provenance/keys.h"
#include "server/control/core.h"
#include "server/rpc/service_set.h"

namespace buildml::server {

// `core` must outlive the service.
void AddProvenanceService(Core& core, const provenance::SigningKey& key, Services& services);

}  // namespace buildml::server

#endif  // SERVER_RPC_PROVENANCE_SERVICE_H_
