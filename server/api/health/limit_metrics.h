// The metrics of the rate limits.

#ifndef SERVER_API_HEALTH_LIMIT_METRICS_H_
#define SERVER_API_HEALTH_LIMIT_METRICS_H_

#include <string>

#include "server/access/limits/rate_limits.h"

namespace buildml::server {

// In Prometheus's text format.
std::string RenderRateLimits(const RateLimits::Stats& stats);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_LIMIT_METRICS_H_
