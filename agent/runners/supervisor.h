// The process that runs one attempt and outlives the agent, and the agent's hold on it.

#ifndef AGENT_RUNNERS_SUPERVISOR_H_
#define AGENT_RUNNERS_SUPERVISOR_H_

#include <functional>

#include "absl/status/statusor.h"
#include "agent/runners/job.h"
#include "agent/runners/launcher.h"
#include "agent/state/interrupt.h"

namespace buildml::agent {

// Runs the job in `folder`, and writes its log and result. Returns whether this process is as it
// was before, and so fit for another job.
bool Supervise(const AttemptFolder& folder);

absl::Status StartSupervisor(const AttemptFolder& folder, Launcher& launcher);
bool HasSupervisor(const AttemptFolder& folder);
// Whether it has or has had one. If not, nothing of the job has run.
bool WasLaunched(const AttemptFolder& folder);

// Waits for whatever supervisor the folder has to end, passing `stop` on to it and calling `news`
// when it has written something. Returns false, with the job untouched, once `leave` is raised.
bool AwaitSupervisor(const AttemptFolder& folder, const Interrupt& stop, const Interrupt& leave,
                     const std::function<void()>& news);

// Makes a job that is held go on.
void EndHold(const AttemptFolder& folder);

// Ends whatever remains of a job that has no supervisor.
absl::Status EndRemains(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_H_
