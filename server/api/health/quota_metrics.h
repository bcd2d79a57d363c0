// The metrics of quotas.

#ifndef SERVER_API_HEALTH_QUOTA_METRICS_H_
#define SERVER_API_HEALTH_QUOTA_METRICS_H_

#include <string>

#include "server/loop/loop.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// In Prometheus's text format. Empty if the quotas cannot be read.
std::string RenderQuotas(Readers& readers, Loop& loop);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_QUOTA_METRICS_H_
