#include "server/scheduler/retry_hosts.h"

#include "absl/algorithm/container.h"
#include "common/api/interruptions.h"
#include "common/api/times.h"
#include "server/scheduler/cluster.h"
#include "server/scheduler/host_faults.h"
#include "server/scheduler/pod_waits.h"

namespace buildml::server {
namespace {

// One loss is usually a reboot, after which the host is as good as any. A second on the same host
// is worth a short wait, as it leaves a job only one attempt by default.
constexpr absl::Duration kWaitAfterSecondLoss = absl::Minutes(5);

}  // namespace

bool MetHostFault(const v1::Attempt& attempt) { return MayBeHostsDoing(attempt.outcome()); }

Setbacks Setbacks::Of(const Execution& execution, const Agent& agent) {
  Setbacks setbacks;
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    if (agent.node && WasTakenBack(attempt) && attempt.agent() == agent.owner().name() &&
        attempt.grant().pod().group() == agent.node->group->name) {
      ++setbacks.waits;
    }
    // A node that did not start a Pod is as suspect as one that lost it.
    const bool was_turned_away = attempt.pod().never_started() && WasInterrupted(attempt.outcome());
    if (!agent.Ran(attempt) || (WasInterrupted(attempt.outcome()) && !was_turned_away)) continue;
    if (MetHostFault(attempt)) {
      ++setbacks.host_faults;
    } else if (attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST || was_turned_away) {
      ++setbacks.losses;
    } else if (execution.spec().caches().empty() && !execution.spec().has_bake()) {
      ++setbacks.failures;
    }
  }
  return setbacks;
}

absl::Time AvoidedUntil(const Execution& execution, const Agent& agent) {
  const Setbacks setbacks = Setbacks::Of(execution, agent);
  if (setbacks.host_faults > 0) return absl::InfiniteFuture();
  if (setbacks.losses < 2) return absl::InfinitePast();
  return FromProto(execution.record.queue_time()) + kWaitAfterSecondLoss;
}

void PutTriedDevicesLast(const Execution& execution, const Agent& agent, FreeResources& available) {
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    // No attempt has a node's name, which is as well: Kubernetes picks the devices there.
    if (attempt.agent() != agent.name()) continue;
    absl::c_stable_partition(available.devices, [&attempt](const v1::Device* device) {
      return !absl::c_linear_search(attempt.grant().device_ids(), device->id());
    });
  }
}

}  // namespace buildml::server
