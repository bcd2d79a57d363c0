// Why a job is still in the queue, and what the queue asks of the fleet.

#ifndef SERVER_SCHEDULER_EXPLAIN_H_
#define SERVER_SCHEDULER_EXPLAIN_H_

#include <map>
#include <vector>

#include "server/scheduler/runs.h"

namespace buildml::server {

// Why each host that does not fit, or is out of service, cannot take a job of this need.
v1::QueueExplanation ExplainHosts(const HostRequirements& need, const Fleet& fleet);

// Explains why a queued execution has no host yet. It replays the last pass of placement, so the
// answer cannot drift from the decision. Nothing may have changed since Executions::Dispatch.
v1::QueueExplanation ExplainWait(const Execution& execution, Executions& executions,
                                 const Fleet& fleet, const SchedulerSettings& settings,
                                 absl::Time now);

// As SchedulerApi::CountHeldBuilds.
std::map<OwnerId, HeldBuilds> CountHeldBuilds(const Queue& queue);

// The jobs that wait for a host, by need. Jobs that share a build count once.
std::vector<v1::Demand> ListDemand(const Queue& queue, const Runs& runs, const Fleet& fleet);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_EXPLAIN_H_
