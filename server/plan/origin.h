// Where a run's source comes from, and so how far it is trusted.

#ifndef SERVER_PLAN_ORIGIN_H_
#define SERVER_PLAN_ORIGIN_H_

#include "server/plan/starter.h"
#include "server/plan/tools.h"

namespace buildml::server {

// The parts of a run that do not depend on its pipeline. Its source is in the mirror, and kept.
struct RunOrigin {
  v1::Run run;
  records::RunPlan plan;
};

// These may wait on a remote. The errors are those of SubmitRun and SubmitEvent.
absl::StatusOr<RunOrigin> OriginOfRequest(const PlanTools& tools, const v1::RunRequest& request,
                                          const Submitter& submitter);
absl::StatusOr<RunOrigin> OriginOfEvent(const PlanTools& tools, const RunEvent& event);

}  // namespace buildml::server

#endif  // SERVER_PLAN_ORIGIN_H_
