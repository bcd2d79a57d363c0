// RunService.PlanRun: what a run would do.

#ifndef SERVER_CONTROL_PREVIEW_H_
#define SERVER_CONTROL_PREVIEW_H_

#include "server/control/core.h"
#include "server/plan/starter.h"

namespace buildml::server {

absl::StatusOr<v1::PlanRunResponse> PlanRun(Core& core, const v1::RunRequest& request,
                                            const Submitter& submitter);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_PREVIEW_H_
