// RepoService.

#ifndef SERVER_API_GRPC_REPO_SERVICE_H_
#define SERVER_API_GRPC_REPO_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/repos/repo_commands.h"
#include "server/repos/tree_uploads.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

void AddRepoService(Readers& readers, Mirrors& mirrors, RepoCommands& repos, TreeUploads& trees,
                    ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_REPO_SERVICE_H_
