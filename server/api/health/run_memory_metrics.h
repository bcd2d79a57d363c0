// The metrics of the memory that live runs take.

#ifndef SERVER_API_HEALTH_RUN_MEMORY_METRICS_H_
#define SERVER_API_HEALTH_RUN_MEMORY_METRICS_H_

#include <string>

#include "server/footprint/run_memory.h"

namespace buildml::server {

// In Prometheus's text format.
std::string RenderRunMemory(const RunMemory& memory);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_RUN_MEMORY_METRICS_H_
