// RunService.

#ifndef SERVER_API_GRPC_RUN_SERVICE_H_
#define SERVER_API_GRPC_RUN_SERVICE_H_

#include "server/access/limits/rate_limits.h"
#include "server/api/grpc/service_registry.h"
#include "server/loop/loop.h"
#include "server/plan/jobs/plan_deps.h"
#include "server/runs/commands/preview.h"
#include "server/runs/commands/run_commands.h"
#include "server/runs/commands/run_streams.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddRunService(Readers& readers, Loop& loop, const PlanDeps& deps, RunCommands& runs,
                   const RunPreviewer& previewer, RunStreams& streams, Followers& followers,
                   RateLimits& limits, ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_RUN_SERVICE_H_
