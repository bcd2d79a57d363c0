// What an execution's earlier attempts say about where its next one should go.

#ifndef SERVER_SCHEDULER_RETRY_HOSTS_H_
#define SERVER_SCHEDULER_RETRY_HOSTS_H_

#include "absl/time/time.h"
#include "server/scheduler/agent.h"
#include "server/scheduler/execution.h"

namespace buildml::server {

bool MetHostFault(const v1::Attempt& attempt);

// The attempts of one execution that ended badly on one host.
struct Setbacks {
  static Setbacks Of(const Execution& execution, const Agent& agent);

  int host_faults = 0;
  int losses = 0;
  // Failures of the job itself, in which the host may have had a part. They are not counted for a
  // job that has left caches on the host, since its retry goes on from those.
  int failures = 0;
  // Pods in the same group as the node that were taken back, as they found no node.
  int waits = 0;
};

// Until when the execution waits for another host than `agent`, if another is in service. That is
// for good after a host fault there, and for a short time after a second loss.
absl::Time AvoidedUntil(const Execution& execution, const Agent& agent);

// Moves the devices that the execution's earlier attempts had on `agent` to the end of `available`,
// so that a retry gets others if they suit it as well.
void PutTriedDevicesLast(const Execution& execution, const Agent& agent, FreeResources& available);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_RETRY_HOSTS_H_
