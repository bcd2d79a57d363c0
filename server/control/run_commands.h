// RunService's calls that start or steer a run. Each blocks, and has that call's errors.

#ifndef SERVER_CONTROL_RUN_COMMANDS_H_
#define SERVER_CONTROL_RUN_COMMANDS_H_

#include "server/control/core.h"

namespace buildml::server {

absl::StatusOr<v1::SubmitRunResponse> SubmitRun(Core& core, const v1::SubmitRunRequest& request);
absl::StatusOr<v1::Run> CancelRun(Core& core, const v1::CancelRunRequest& request);
absl::StatusOr<v1::Run> RetryRun(Core& core, const v1::RetryRunRequest& request);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_RUN_COMMANDS_H_
