// The main work of a supervisor: the process that runs one attempt and outlives the agent.

#ifndef AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_H_
#define AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_H_

#include "absl/functional/function_ref.h"
#include "agent/runners/supervisor/local_runner.h"

namespace buildml::agent {

// Runs the job in `folder` with the runner that `runner_for` picks, and writes its log and result.
// Returns whether this process is as it was before, and so fit for another job.
bool Supervise(const AttemptFolder& folder,
               absl::FunctionRef<const LocalRunner&(const Job&)> runner_for);

// Writes the result of an attempt for which no supervisor could be started.
void RecordLaunchFailure(const AttemptFolder& folder, const absl::Status& why);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_H_
