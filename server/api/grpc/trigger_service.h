// TriggerService.

#ifndef SERVER_API_GRPC_TRIGGER_SERVICE_H_
#define SERVER_API_GRPC_TRIGGER_SERVICE_H_

#include "server/access/limits/rate_limits.h"
#include "server/api/grpc/service_registry.h"
#include "server/forge/triggers/intake.h"
#include "server/loop/followers.h"
#include "server/remotes/remote_calls.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddTriggerService(Readers& readers, EventIntake& intake, Followers& followers,
                       RateLimits& limits, const RemoteCalls& remotes, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_TRIGGER_SERVICE_H_
