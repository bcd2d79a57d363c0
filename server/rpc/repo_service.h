// RepoService.

#ifndef SERVER_RPC_REPO_SERVICE_H_
#define SERVER_RPC_REPO_SERVICE_H_

#include "server/control/core.h"
#include "server/rpc/service_set.h"

namespace buildml::server {

void AddRepoService(Core& core, Services& services);

}  // namespace buildml::server

#endif  // SERVER_RPC_REPO_SERVICE_H_
