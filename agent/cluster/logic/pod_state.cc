#include "agent/cluster/logic/pod_state.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "agent/cluster/manifest/pod.h"
#include "agent/engine/buildkit/docker_config.h"
#include "common/api/pod_contract.h"
#include "common/base/digest.h"
#include "common/base/json_members.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/registry/registry.h"

namespace buildml::agent {
namespace {

using Json = nlohmann::json;

constexpr char kExecutionAnnotation[] = "buildml.dev/execution";
constexpr char kGrantAnnotation[] = "buildml.dev/grant";
constexpr size_t kLongestMessage = 1000;
constexpr size_t kLongestReason = 100;

Cause ReadCause(const Json& object) {
  const std::string message = TextMember(object, "message");
  return {.reason = Shorten(TextMember(object, "reason"), kLongestReason),
          .message = Shorten(absl::StripAsciiWhitespace(message), kLongestMessage)};
}

ContainerState ReadContainer(const Json& status) {
  const Json& state = MemberOf(status, "state");
  if (MemberOf(state, "running").is_object()) {
    return {.stage = ContainerState::Stage::kRunning, .has_started = true};
  }
  const Json& end = MemberOf(state, "terminated");
  Cause cause = ReadCause(end.is_object() ? end : MemberOf(state, "waiting"));
  // The kubelet gives this reason to a container that it cannot find, also to one that it never
  // made. One that it had seen running has a last state.
  const bool was_found = cause.reason != "ContainerStatusUnknown";
  const bool could_start = cause.reason != "StartError" && cause.reason != "ContainerCannotRun";
  return {
      .stage = end.is_object() ? ContainerState::Stage::kEnded : ContainerState::Stage::kWaiting,
      .reason = std::move(cause.reason),
      .message = std::move(cause.message),
      .exit_code = static_cast<int>(IntegerMember(end, "exitCode")),
      .has_started = (end.is_object() && was_found && could_start) ||
                     MemberOf(MemberOf(status, "lastState"), "terminated").is_object()};
}

void ReadMarks(const Json& pod, PodState& state) {
  const Json& labels = MemberOf(MemberOf(pod, "metadata"), "labels");
  const Json& annotations = MemberOf(MemberOf(pod, "metadata"), "annotations");
  const std::string attempt_id = TextMember(labels, kPodAttemptLabel);
  // A copy that somebody made of a Pod has its labels, but another name.
  if (!IsHex(attempt_id, 32) || PodName(attempt_id) != state.name) return;
  state.agent_name = TextMember(labels, kPodAgentLabel);
  state.attempt_id = attempt_id;
  if (!absl::SimpleAtoi(TextMember(annotations, kExecutionAnnotation), &state.execution_id)) {
    state.execution_id = 0;
  }
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const std::string grant = TextMember(annotations, kGrantAnnotation);
  if (!google::protobuf::util::JsonStringToMessage(grant, &state.grant, options).ok()) {
    state.grant.Clear();
  }
  state.caches = ReadCacheCopies(pod);
}

void ReadConditions(const Json& status, PodState& state) {
  for (const Json& condition : MemberOf(status, "conditions")) {
    const std::string type = TextMember(condition, "type");
    const bool holds = TextMember(condition, "status") == "True";
    // The second is Kueue's.
    if (holds && (type == "DisruptionTarget" || type == "TerminationTarget")) {
      state.disruption = ReadCause(condition);
      if (state.disruption.empty()) state.disruption.reason = type;
    }
    if (!holds && type == "PodScheduled") state.unschedulable = ReadCause(condition);
  }
}

void ReadContainers(const Json& status, PodState& state) {
  for (const Json& container : MemberOf(status, "containerStatuses")) {
    const std::string name = TextMember(container, "name");
    if (name == pod_contract::kAgentContainer) state.agent = ReadContainer(container);
    if (name == pod_contract::kJobContainer) state.job = ReadContainer(container);
  }
  // Once the agent has started, an init container that ends is a sidecar, which is not its equal.
  if (state.agent.has_started) return;
  for (const Json& container : MemberOf(status, "initContainerStatuses")) {
    ContainerState init = ReadContainer(container);
    if (init.exit_code == 0 && !IsStuck(init)) continue;
    state.failed_init = std::move(init);
    state.failed_init_name = Shorten(TextMember(container, "name"));
    return;
  }
}

bool HasPullLogin(const v1::Assignment& order) {
  return !order.logins().empty() && registry::HasCredentials(order.logins(0));
}

Json LabelsOf(const std::string& agent_name, const v1::Assignment& order) {
  return {{kPodAgentLabel, agent_name}, {kPodAttemptLabel, order.attempt_id()}};
}

// Sets neither `controller`, which would keep Kueue from managing a Pod, nor `blockOwnerDeletion`,
// which needs a right to the owner's finalizers.
Json OwnedBy(const char* kind, const std::string& name, const std::string& uid) {
  const Json owner = {{"apiVersion", "v1"}, {"kind", kind}, {"name", name}, {"uid", uid}};
  return Json::array({owner});
}

}  // namespace

std::string Cause::ToString() const {
  return absl::StrCat(reason, reason.empty() || message.empty() ? "" : ": ", message);
}

PodState ReadPodState(const Json& pod) {
  const Json& metadata = MemberOf(pod, "metadata");
  const Json& spec = MemberOf(pod, "spec");
  const Json& status = MemberOf(pod, "status");
  PodState state = {.name = TextMember(metadata, "name"), .uid = TextMember(metadata, "uid")};
  ReadMarks(pod, state);
  state.node = Shorten(TextMember(spec, "nodeName"), 253);
  const std::string phase = TextMember(status, "phase");
  state.has_ended = phase == "Succeeded" || phase == "Failed";
  if (phase == "Failed") state.failure = ReadCause(status);
  state.is_terminating = !TextMember(metadata, "deletionTimestamp").empty();
  state.grace =
      absl::Seconds(std::max<int64_t>(IntegerMember(metadata, "deletionGracePeriodSeconds"), 0));
  for (const Json& gate : MemberOf(spec, "schedulingGates")) {
    absl::StrAppend(&state.gates, state.gates.empty() ? "" : ", ", TextMember(gate, "name"));
  }
  state.gates = Shorten(state.gates, kLongestMessage);
  ReadConditions(status, state);
  ReadContainers(status, state);
  return state;
}

bool IsStuck(const ContainerState& container) {
  return container.stage == ContainerState::Stage::kWaiting && !container.reason.empty() &&
         container.reason != "ContainerCreating" && container.reason != "PodInitializing";
}

bool IsNodeReady(const Json& node) {
  for (const Json& condition : MemberOf(MemberOf(node, "status"), "conditions")) {
    if (TextMember(condition, "type") == "Ready") return TextMember(condition, "status") == "True";
  }
  return false;
}

void MarkPod(const std::string& agent_name, const v1::Assignment& order, const PodOwner& owner,
             Json& pod) {
  Json& metadata = pod["metadata"];
  metadata["labels"].update(LabelsOf(agent_name, order));
  std::string grant;
  BUILDML_CHECK(google::protobuf::util::MessageToJsonString(order.grant(), &grant).ok());
  metadata["annotations"][kGrantAnnotation] = grant;
  metadata["annotations"][kExecutionAnnotation] = absl::StrCat(order.execution_id());
  if (!owner.name.empty())
    metadata["ownerReferences"] = OwnedBy("ConfigMap", owner.name, owner.uid);
  if (HasPullLogin(order)) {
    pod["spec"]["imagePullSecrets"].push_back(
        Json::object({{"name", PodName(order.attempt_id())}}));
  }
}

Json MakePodSecret(const std::string& agent_name, const v1::Assignment& order,
                   const std::string& pod_uid) {
  const std::string name = PodName(order.attempt_id());
  Json secret = {{"apiVersion", "v1"}, {"kind", "Secret"}, {"immutable", true}};
  secret["metadata"] = {{"name", name},
                        {"labels", LabelsOf(agent_name, order)},
                        {"ownerReferences", OwnedBy("Pod", name, pod_uid)}};
  secret["data"][pod_contract::kCredentialKey] = absl::Base64Escape(order.pod_credential());
  if (HasPullLogin(order)) {
    secret["type"] = "kubernetes.io/dockerconfigjson";
    secret["data"][".dockerconfigjson"] =
        absl::Base64Escape(DockerConfigText({order.logins(0)}, ""));
  }
  return secret;
}

}  // namespace buildml::agent
