// SecretService.

#ifndef SERVER_API_GRPC_SECRET_SERVICE_H_
#define SERVER_API_GRPC_SECRET_SERVICE_H_

#include "server/access/policy/vault.h"
#include "server/api/grpc/service_registry.h"
#include "server/loop/loop.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddSecretService(Readers& readers, Loop& loop, const Vault& vault, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_SECRET_SERVICE_H_
