// The job's container in a Pod, as the agent's process sees it.

#ifndef AGENT_RUNNERS_POD_JOB_CONTAINER_H_
#define AGENT_RUNNERS_POD_JOB_CONTAINER_H_

#include "absl/status/statusor.h"
#include "agent/os/interrupt.h"
#include "agent/runners/pod/pod_caches.h"
#include "agent/runners/pod/shared_folders.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// Writes buildml-pod to `path`, where it appears whole or not at all.
absl::Status WritePodProgram(const Path& path);

// Kubernetes starts the container, whose shell waits for buildml-pod and becomes it. That program
// then waits for this object, and exits once it is gone. The job's image is in control all along,
// so nothing that comes from there is trusted. Not thread-safe.
class JobContainer {
 public:
  struct Volumes {
    // The agent's paths for pod_contract::kLinkMount, and for pod_contract::kSharedFolder.
    Path link;
    Path shared;
    CacheVolume caches;
  };

  // Gives the container its program. An error is kept for Admit, since a Pod may have no use for
  // it.
  explicit JobContainer(Volumes volumes);

  const Path& shared() const { return shared_; }
  PodCaches& caches() { return caches_; }

  // Waits for the container, has it take on the user and the ulimits of `settings`, and returns
  // who it then is. It goes on when a supervisor listens. Errors are for SetUpFailure.
  absl::StatusOr<FileOwner> Admit(const v1::ContainerSettings& settings, const Note& note,
                                  const Interrupt& stop);

 private:
  const Path shared_;
  PodCaches caches_;
  absl::StatusOr<Fd> listener_;
  Fd connection_;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_POD_JOB_CONTAINER_H_
