// What Kubernetes' account of a Pod means for its attempt. docs/cluster-faults.md has the table.

#ifndef AGENT_CLUSTER_LOGIC_VERDICTS_H_
#define AGENT_CLUSTER_LOGIC_VERDICTS_H_

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "agent/cluster/kube/api_reply.h"
#include "agent/cluster/logic/pod_state.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

// The Pod's node, what it waits for, and what is happening to it.
v1::PodStatus StatusOf(const PodState& pod);

// The outcome of an attempt whose Pod's agent can report no more. `pod` is as it was last seen.
v1::Outcome OutcomeOfEndedPod(const PodState& pod, bool is_gone);

// A fault of a Pod whose agent may be alive, but cannot get past it.
struct Obstacle {
  v1::Outcome outcome;
  // How long the fault must last, since the kubelet or the agent may yet get over it.
  absl::Duration patience;
};
std::optional<Obstacle> FindObstacle(const PodState& pod);

// Whether `outcome` comes from a part of the Pod that the operator gives to every job: the agent's
// image, or an init container or a variable of the template.
bool IsOperatorsFault(const PodState& pod, const v1::Outcome& outcome);

// The outcome for a Pod that the API server would refuse again. Nothing if it may not.
std::optional<v1::Outcome> OutcomeOfRefusal(const kube::ApiReply& reply);

// The outcome of a job that this cluster will not run, though another host may.
v1::Outcome RefusedByCluster(const std::string& message);

// A failure that counts against the node, and has the kind `if_job_at_fault` if it is met on others
// too.
v1::Outcome NodeFault(v1::FailureKind if_job_at_fault, const std::string& message);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_LOGIC_VERDICTS_H_
