// The metrics of the barrier.

#ifndef SERVER_API_HEALTH_BARRIER_METRICS_H_
#define SERVER_API_HEALTH_BARRIER_METRICS_H_

#include <string>

#include "server/maintenance/barrier_keeper.h"

namespace buildml::server {

// In Prometheus's text format.
std::string RenderBarrier(const BarrierKeeper::Stats& stats);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_BARRIER_METRICS_H_
