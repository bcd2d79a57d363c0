// RunService.ExplainJob.

#ifndef SERVER_CONTROL_EXPLAIN_JOB_H_
#define SERVER_CONTROL_EXPLAIN_JOB_H_

#include "server/control/core.h"

namespace buildml::server {

absl::StatusOr<v1::ExplainJobResponse> ExplainJob(Core& core, const v1::ExplainJobRequest& request);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_EXPLAIN_JOB_H_
