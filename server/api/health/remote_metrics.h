// The gauges of the server's calls to git hosts, LFS servers and registries.

#ifndef SERVER_API_HEALTH_REMOTE_METRICS_H_
#define SERVER_API_HEALTH_REMOTE_METRICS_H_

#include <string>
#include <vector>

#include "server/remotes/remote_calls.h"

namespace buildml::server {

// In Prometheus's text format. The remotes that have been waited for longest have series of their
// own, and the rest share those of "other".
std::string RenderRemotes(std::vector<RemoteCalls::Usage> remotes);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_REMOTE_METRICS_H_
