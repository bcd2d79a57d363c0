// A job's `commit_image`.

#ifndef AGENT_RUNNERS_CONTAINER_CONTAINER_COMMIT_H_
#define AGENT_RUNNERS_CONTAINER_CONTAINER_COMMIT_H_

#include "agent/runners/supervisor/supervisor_poller.h"
#include "agent/state/job.h"

namespace buildml::agent {

// Makes the OCI layout "image" in the attempt's folder of images, from the job's container, which
// has exited. A failure leaves nothing there. RemoveContainer removes what this leaves in the
// engine.
v1::Outcome CommitContainer(const Job& job, SupervisorPoller& poller);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_CONTAINER_CONTAINER_COMMIT_H_
