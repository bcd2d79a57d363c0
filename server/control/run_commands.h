// RunService's calls that start or steer a run. Each blocks, and has that call's errors.

#ifndef SERVER_CONTROL_RUN_COMMANDS_H_
#define SERVER_CONTROL_RUN_COMMANDS_H_

#include "server/control/core.h"
#include "server/plan/starter.h"

namespace buildml::server {

absl::StatusOr<v1::SubmitRunResponse> SubmitRun(Core& core, const v1::SubmitRunRequest& request,
                                                const Submitter& submitter);
// Has the errors of SubmitRun, and FAILED_PRECONDITION for a commit that is not on the ref, as
// after a force push. A job that lacks a grant fails by itself, once the run has started.
absl::StatusOr<v1::SubmitRunResponse> SubmitEvent(Core& core, const RunEvent& event);
absl::StatusOr<v1::Run> CancelRun(Core& core, const v1::CancelRunRequest& request);
absl::StatusOr<v1::Run> RetryRun(Core& core, const v1::RetryRunRequest& request);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_RUN_COMMANDS_H_
