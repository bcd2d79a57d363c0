// The gauges of a server with failover.

#ifndef SERVER_API_HEALTH_FAILOVER_METRICS_H_
#define SERVER_API_HEALTH_FAILOVER_METRICS_H_

#include <string>

#include "server/failover/report.h"

namespace buildml::server {

// In Prometheus's text format.
std::string RenderFailover(const failover::Report& report);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_FAILOVER_METRICS_H_
