// The metrics of the server's compiler cache.

#ifndef SERVER_API_HEALTH_COMPILE_STORE_METRICS_H_
#define SERVER_API_HEALTH_COMPILE_STORE_METRICS_H_

#include <string>

#include "server/compile/leases.h"
#include "server/compile/store.h"

namespace buildml::server {

// In Prometheus's text format.
std::string RenderCompileStore(const compile::StoreStats& store, const compile::LeaseStats& leases);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_COMPILE_STORE_METRICS_H_
