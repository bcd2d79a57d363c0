// AgentService.

#ifndef SERVER_API_GRPC_AGENT_SERVICE_H_
#define SERVER_API_GRPC_AGENT_SERVICE_H_

#include "server/access/auth/pod_tokens.h"
#include "server/access/limits/rate_limits.h"
#include "server/access/policy/registry_access.h"
#include "server/agents/assignments.h"
#include "server/agents/connections.h"
#include "server/api/grpc/service_registry.h"
#include "server/identity/job_tokens.h"
#include "server/loop/loop.h"
#include "server/loop/notifier.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

void AddAgentService(Readers& readers, Loop& loop, AgentConnections& connections,
                     Assignments& assignments, BlobStore& blobs, LogStore& logs, Mirrors& mirrors,
                     Notifier& notifier, identity::JobTokens& id_tokens, RateLimits& limits,
                     const std::vector<RegistryRule>& registries, const PodTokens& pod_tokens,
                     ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_AGENT_SERVICE_H_
