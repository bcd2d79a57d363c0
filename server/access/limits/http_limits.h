// The rate limits on the HTTP port.

#ifndef SERVER_ACCESS_LIMITS_HTTP_LIMITS_H_
#define SERVER_ACCESS_LIMITS_HTTP_LIMITS_H_

#include "common/http_server/http_server.h"
#include "server/access/limits/rate_limits.h"

namespace buildml::server {

// `options` with the hooks that limit connections and failed sign-ins. `limits` must outlive the
// server.
HttpOptions WithRateLimits(HttpOptions options, RateLimits& limits);

}  // namespace buildml::server

#endif  // SERVER_ACCESS_LIMITS_HTTP_LIMITS_H_
