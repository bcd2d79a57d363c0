// Why a job is still in the queue.

#ifndef SERVER_SCHEDULER_EXPLAIN_H_
#define SERVER_SCHEDULER_EXPLAIN_H_

#include "server/scheduler/executions.h"

namespace buildml::server {

// What keeps each host from a need, for those that do not fit or are out of service.
v1::QueueExplanation ExplainHosts(const Need& need, const Fleet& fleet);

// Replays the last pass of placement, so the answer cannot drift from the decision. Nothing may
// have changed since Executions::Dispatch.
v1::QueueExplanation ExplainWait(const Execution& execution, Executions& executions,
                                 const Fleet& fleet, const SchedulerSettings& settings,
                                 absl::Time now);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_EXPLAIN_H_
