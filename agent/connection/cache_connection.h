// The agent's side of CompileCacheService.

#ifndef AGENT_CONNECTION_CACHE_CONNECTION_H_
#define AGENT_CONNECTION_CACHE_CONNECTION_H_

#include <memory>

#include "agent/compile/cache_server.h"
#include "common/rpc/connection.h"

namespace buildml::agent {

// Calls the server's compiler cache over `connection`. The result must outlive its leases.
std::unique_ptr<CacheServer> ConnectToCache(rpc::Connection connection);

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_CACHE_CONNECTION_H_
