#include "agent/cluster/logic/verdicts.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/engine/containers/engine.h"
#include "common/api/pod_contract.h"
#include "common/api/terms.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

using Stage = ContainerState::Stage;

// The kubelet's first back-off is 10 s, so a refused pull has been tried again by then.
constexpr absl::Duration kRefusedPullPatience = absl::Seconds(20);
// A pull that is tried again shows the last one's error until it ends, however long that takes.
constexpr absl::Duration kFailedPullPatience = absl::Minutes(10);
constexpr absl::Duration kFailedCreationPatience = absl::Minutes(2);
// The agent outlives the job's container in order to send the log and the outputs.
constexpr absl::Duration kEndedJobPatience = absl::Minutes(30);

std::string CauseText(const ContainerState& container) {
  return Cause{container.reason, container.message}.ToString();
}

// The kubelet's reason for evicting the Pod. The Pod's own message names more than its condition.
std::string EvictionMessage(const PodState& pod) {
  if (pod.failure.reason == "Evicted") return pod.failure.message;
  return pod.disruption.reason == "TerminationByKubelet" ? pod.disruption.message : "";
}

// The outcome of an eviction that the job brought about, and so would meet again.
std::optional<v1::Outcome> OutcomeOfOwnEviction(const PodState& pod) {
  const std::string said = EvictionMessage(pod);
  const std::string message = "the Pod was evicted: " + said;
  if (Mentions(said, {"exceeded its local ephemeral storage limit",
                      "ephemeral local storage usage exceeds", "usage of emptydir volume"})) {
    return Failure(v1::FAILURE_KIND_DISK_LIMIT, message);
  }
  // A kubelet that is short of something names the containers that use more than they asked for.
  const auto names = [&said](const char* container) {
    return absl::StrContains(said, absl::StrCat("Container ", container, " was using"));
  };
  if (Mentions(said, {"low on resource: memory"}) && names(pod_contract::kJobContainer)) {
    return Failure(v1::FAILURE_KIND_OUT_OF_MEMORY, message);
  }
  // The job's files are in volumes, which no container's use includes.
  if (Mentions(said, {"low on resource: ephemeral-storage", "low on resource: inodes"})) {
    return NodeFault(v1::FAILURE_KIND_DISK_LIMIT, message);
  }
  return std::nullopt;
}

bool WasOnLostNode(const PodState& pod) {
  return pod.disruption.reason == "DeletionByTaintManager" ||
         pod.disruption.reason == "DeletionByPodGC";
}

// Why the cluster takes the Pod away through no fault of the job. Empty if it does not.
std::string DisruptionOf(const PodState& pod) {
  if (WasOnLostNode(pod) || OutcomeOfOwnEviction(pod)) return "";
  for (const char* reason : {"Evicted", "Preempting", "Terminated", "Shutdown", "NodeShutdown"}) {
    if (pod.failure.reason == reason) return pod.failure.ToString();
  }
  return pod.disruption.ToString();
}

v1::Outcome JobKilledForMemory() {
  return Failure(v1::FAILURE_KIND_OUT_OF_MEMORY,
                 "the job's container was killed for memory (OOMKilled)");
}

std::optional<v1::Outcome> OutcomeOfJobThatCannotRun(const ContainerState& job) {
  if (job.stage != Stage::kEnded) return std::nullopt;
  if (job.reason == "StartError" || job.reason == "ContainerCannotRun") {
    const std::string message = "the job's container cannot start: " + CauseText(job);
    return absl::StrContains(job.message, "/bin/sh")
               ? Failure(v1::FAILURE_KIND_SETUP, message + "; its image needs a /bin/sh")
               : NodeFault(v1::FAILURE_KIND_SETUP, message);
  }
  if (job.exit_code != 126 && job.exit_code != 127) return std::nullopt;
  return NodeFault(v1::FAILURE_KIND_SETUP,
                   absl::StrCat("the job's container cannot run buildml's program from its volume, "
                                "and exited with status ",
                                job.exit_code));
}

// The job chooses its container's message, so that is left out.
v1::Outcome OutcomeOfEndedJob(const ContainerState& job) {
  if (job.reason == "OOMKilled") return JobKilledForMemory();
  return NodeFault(
      v1::FAILURE_KIND_SCRIPT,
      absl::StrCat("the job's container ended under its scripts, with status ", job.exit_code));
}

v1::Outcome OutcomeOfEndedAgent(const PodState& pod) {
  const ContainerState& agent = pod.agent;
  if (agent.reason == "OOMKilled") {
    return NodeFault(v1::FAILURE_KIND_UNSPECIFIED,
                     "the Pod's container \"agent\" was killed for memory (OOMKilled); the Pod "
                     "template can give it more");
  }
  // The runtime finds containers so after their node has restarted.
  if (agent.reason == "Unknown" || agent.reason == "ContainerStatusUnknown") {
    return Failure(v1::FAILURE_KIND_AGENT_LOST,
                   "the node " + pod.node + " lost the Pod's containers");
  }
  if (agent.exit_code == pod_contract::kInterrupted && pod.job.exit_code != 0) {
    return OutcomeOfEndedJob(pod.job);
  }
  const std::string message =
      absl::StrCat("the Pod's agent exited with status ", agent.exit_code,
                   " and reported no outcome", agent.message.empty() ? "" : ": ", agent.message);
  const bool was_told = agent.exit_code == pod_contract::kDone ||
                        agent.exit_code == pod_contract::kRefused ||
                        agent.exit_code == pod_contract::kInterrupted;
  return was_told ? Failure(v1::FAILURE_KIND_AGENT_LOST, message)
                  : NodeFault(v1::FAILURE_KIND_UNSPECIFIED, message);
}

bool IsFailedPull(const std::string& reason) {
  return reason == "ErrImagePull" || reason == "ImagePullBackOff" ||
         reason == "RegistryUnavailable";
}

Obstacle ObstacleOfStuck(const ContainerState& container, const std::string& name) {
  const std::string& reason = container.reason;
  const std::string message =
      absl::StrCat("the Pod's container \"", name, "\" cannot start: ", CauseText(container));
  if (reason == "InvalidImageName" || reason == "ErrImageNeverPull" ||
      absl::StrContains(container.message, "runAsNonRoot")) {
    return {RefusedByCluster(message), absl::ZeroDuration()};
  }
  if (reason == "CreateContainerConfigError")
    return {RefusedByCluster(message), kFailedCreationPatience};
  if (!IsFailedPull(reason)) {
    return {NodeFault(v1::FAILURE_KIND_SETUP, message), kFailedCreationPatience};
  }
  if (IsRefusal(container.message)) return {RefusedByCluster(message), kRefusedPullPatience};
  return {NodeFault(v1::FAILURE_KIND_REGISTRY, message), kFailedPullPatience};
}

// The first container that cannot start, with its name. Null if there is none.
std::pair<const ContainerState*, std::string> FindStuck(const PodState& pod) {
  if (IsStuck(pod.failed_init)) return {&pod.failed_init, pod.failed_init_name};
  if (IsStuck(pod.agent)) return {&pod.agent, pod_contract::kAgentContainer};
  if (IsStuck(pod.job)) return {&pod.job, pod_contract::kJobContainer};
  return {nullptr, ""};
}

// A pipeline can bring about the same reason in another way, with a folder that a volume lacks.
bool LacksVariable(const ContainerState& container) {
  const std::string& said = container.message;
  return container.reason == "CreateContainerConfigError" &&
         (said.starts_with("secret \"") || said.starts_with("configmap \"") ||
          said.starts_with("couldn't find key "));
}

bool LacksImage(const ContainerState& container) {
  const std::string& reason = container.reason;
  return reason == "InvalidImageName" || reason == "ErrImageNeverPull" || IsFailedPull(reason);
}

void SetWait(const PodState& pod, v1::PodStatus& status) {
  const auto set = [&status](v1::PodWait wait, const std::string& reason) {
    status.set_wait(wait);
    status.set_reason(reason);
  };
  if (!pod.gates.empty()) return set(v1::POD_WAIT_ADMISSION, "SchedulingGated: " + pod.gates);
  if (pod.node.empty()) {
    if (!pod.unschedulable.empty()) set(v1::POD_WAIT_NODE, pod.unschedulable.ToString());
    return;
  }
  if (const auto [stuck, name] = FindStuck(pod); stuck != nullptr) {
    return set(v1::POD_WAIT_CONTAINERS,
               absl::StrCat(CauseText(*stuck), " (container \"", name, "\")"));
  }
  for (const ContainerState* container : {&pod.agent, &pod.job}) {
    if (container->stage != Stage::kWaiting) continue;
    return set(v1::POD_WAIT_CONTAINERS,
               container->reason.empty() ? "Pending" : CauseText(*container));
  }
}

}  // namespace

v1::PodStatus StatusOf(const PodState& pod) {
  v1::PodStatus status;
  status.set_name(pod.name);
  status.set_node(pod.node);
  status.set_disruption(DisruptionOf(pod));
  if (!pod.has_ended) SetWait(pod, status);
  if (pod.job.stage == Stage::kEnded) {
    status.set_job_end(pod.job.reason.empty() ? "Error" : pod.job.reason);
    status.set_job_exit_code(pod.job.exit_code);
  }
  return status;
}

v1::Outcome OutcomeOfEndedPod(const PodState& pod, bool is_gone) {
  const auto lost = [](const std::string& message) {
    return Failure(v1::FAILURE_KIND_AGENT_LOST, message);
  };
  if (std::optional<v1::Outcome> own = OutcomeOfOwnEviction(pod)) return *std::move(own);
  if (const std::string why = DisruptionOf(pod); !why.empty()) {
    return lost("the cluster took the Pod away: " + why);
  }
  if (WasOnLostNode(pod)) {
    return lost(
        absl::StrCat("the Pod's node ", pod.node, " was lost: ", pod.disruption.ToString()));
  }
  if (pod.job.reason == "OOMKilled") return JobKilledForMemory();
  if (pod.failure.reason == "DeadlineExceeded") {
    return Failure(v1::FAILURE_KIND_TIME_LIMIT, "the Pod was ended: " + pod.failure.ToString());
  }
  if (!pod.failure.empty()) {
    return lost(absl::StrCat("the node ", pod.node, " refused the Pod: ", pod.failure.ToString()));
  }
  if (is_gone || pod.is_terminating) return lost("the Pod " + pod.name + " was deleted");
  if (std::optional<v1::Outcome> unfit = OutcomeOfJobThatCannotRun(pod.job))
    return *std::move(unfit);
  if (pod.failed_init.stage == Stage::kEnded) {
    return NodeFault(v1::FAILURE_KIND_UNSPECIFIED,
                     absl::StrCat("the Pod template's init container ", Quote(pod.failed_init_name),
                                  " exited with status ", pod.failed_init.exit_code, ": ",
                                  CauseText(pod.failed_init)));
  }
  return OutcomeOfEndedAgent(pod);
}

std::optional<Obstacle> FindObstacle(const PodState& pod) {
  if (const auto [stuck, name] = FindStuck(pod); stuck != nullptr)
    return ObstacleOfStuck(*stuck, name);
  if (std::optional<v1::Outcome> unfit = OutcomeOfJobThatCannotRun(pod.job)) {
    return Obstacle{*std::move(unfit), absl::ZeroDuration()};
  }
  if (pod.job.stage != Stage::kEnded || pod.job.exit_code == 0) return std::nullopt;
  return Obstacle{OutcomeOfEndedJob(pod.job), kEndedJobPatience};
}

bool IsOperatorsFault(const PodState& pod, const v1::Outcome& outcome) {
  const bool could_not_start = outcome.failure() == v1::FAILURE_KIND_SETUP ||
                               outcome.failure() == v1::FAILURE_KIND_HOST_FAULT;
  if (!could_not_start || !pod.failure.empty() || pod.is_terminating) return false;
  const bool lacks_program =
      pod.agent.reason == "StartError" && absl::StrContains(pod.agent.message, "buildagent-ml");
  return !pod.failed_init_name.empty() || LacksImage(pod.agent) || lacks_program ||
         LacksVariable(pod.agent) || LacksVariable(pod.job);
}

std::optional<v1::Outcome> OutcomeOfRefusal(const kube::ApiReply& reply) {
  // These pass, or are the cluster's faults and no job's: a full quota, a right that the controller
  // lacks, a namespace that is being deleted, and a service account that has yet to be made.
  const bool may_pass = Mentions(
      reply.message, {"exceeded quota", "status unknown for quota", "cannot create resource",
                      "is being terminated", "error looking up service account"});
  const bool is_refusal =
      reply.code == 400 || reply.code == 403 || reply.code == 413 || reply.code == 422;
  if (!is_refusal || may_pass) return std::nullopt;
  return RefusedByCluster("the cluster refused the Pod: " + Shorten(reply.message, 2000));
}

v1::Outcome RefusedByCluster(const std::string& message) {
  v1::Outcome outcome = Failure(v1::FAILURE_KIND_SETUP, message);
  outcome.set_host_finding(v1::HOST_FINDING_REFUSES_JOB);
  return outcome;
}

v1::Outcome NodeFault(v1::FailureKind if_job_at_fault, const std::string& message) {
  v1::Outcome outcome = Failure(v1::FAILURE_KIND_HOST_FAULT, message);
  outcome.set_host_finding(v1::HOST_FINDING_WORKS);
  outcome.set_failure_if_job_at_fault(if_job_at_fault);
  return outcome;
}

}  // namespace buildml::agent
