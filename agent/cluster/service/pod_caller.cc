#include "agent/cluster/service/pod_caller.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "agent/cluster/logic/verdicts.h"
#include "agent/cluster/manifest/pod.h"
#include "common/api/terms.h"

namespace buildml::agent {

using Method = http::Request::Method;

PodAnswer PodCaller::Call(const PodCall& call, const ClusterView& view, const PodOwner& owner) {
  const std::string path = PathOf("pods/" + call.pod_name);
  switch (call.kind) {
    case PodCall::Kind::kCreatePod:
      return CreatePod(call, view, owner);
    case PodCall::Kind::kCreateSecret:
      return CreateSecret(call);
    case PodCall::Kind::kDeletePod:
      return Send({.method = Method::kDelete, .path = path});
    case PodCall::Kind::kForceDeletePod:
      return Send({.method = Method::kDelete, .path = path + "?gracePeriodSeconds=0"});
    case PodCall::Kind::kGetPod:
      break;
  }
  return Send({.path = path});
}

PodAnswer PodCaller::CreatePod(const PodCall& call, const ClusterView& view,
                               const PodOwner& owner) {
  absl::StatusOr<nlohmann::json> pod = MakePod(settings_.pods, view, *call.order, call.caches);
  if (!pod.ok()) {
    const std::string message(pod.status().message());
    return {.failure = absl::IsNotFound(pod.status())
                           ? Failure(v1::FAILURE_KIND_AGENT_LOST, message)
                           : RefusedByCluster(message)};
  }
  MarkPod(settings_.name, *call.order, owner, *pod);
  PodAnswer answer = SendPod(*pod, /*only_try=*/false);
  std::optional<v1::Outcome> refusal = OutcomeOfRefusal(answer.reply);
  if (!refusal) return answer;
  // If every Pod is refused, the job is not at fault, and waits for the operator.
  const kube::ApiReply plain = TryPlainPod(*call.order, view, owner);
  if (plain.ok() || plain.already_exists()) answer.failure = std::move(refusal);
  return answer;
}

PodAnswer PodCaller::SendPod(const nlohmann::json& pod, bool only_try) {
  // Unless it is strict, the API server drops a field that is misspelled in the template.
  return Send({.method = Method::kPost,
               .path = PathOf("pods?fieldValidation=Strict") + (only_try ? "&dryRun=All" : ""),
               .body = kube::Serialize(pod)});
}

kube::ApiReply PodCaller::TryPlainPod(const v1::Assignment& order, const ClusterView& view,
                                      const PodOwner& owner) {
  v1::Assignment plain;
  plain.set_attempt_id(order.attempt_id());
  plain.mutable_spec()->mutable_image()->set_pinned_reference(settings_.pods.agent_image);
  v1::Grant& grant = *plain.mutable_grant();
  grant.set_millicpus(std::min<int64_t>(order.grant().millicpus(), 1000));
  grant.set_memory_bytes(std::min(order.grant().memory_bytes(), GiB(1).count()));
  grant.set_memory_limit_bytes(grant.memory_bytes());
  grant.mutable_pod()->set_group(order.grant().pod().group());
  absl::StatusOr<nlohmann::json> pod = MakePod(settings_.pods, view, plain, {});
  if (!pod.ok()) return {.message = std::string(pod.status().message())};
  MarkPod(settings_.name, plain, owner, *pod);
  return SendPod(*pod, /*only_try=*/true).reply;
}

PodAnswer PodCaller::CreateSecret(const PodCall& call) {
  v1::Assignment order = *call.order;
  if (!order.logins().empty() && order.logins(0).from_helper()) {
    v1::GetLoginRequest request;
    request.set_attempt_id(order.attempt_id());
    request.set_execution_id(order.execution_id());
    request.set_prefix(order.logins(0).prefix());
    absl::StatusOr<v1::RegistryLogin> login = server_.GetLogin(request, stop_.AsCancelled());
    if (!login.ok()) {
      const std::string message = absl::StrCat("cannot get the login for ", request.prefix(), ": ",
                                               login.status().message());
      // The server was reached, and its credential helper failed.
      if (absl::IsFailedPrecondition(login.status())) {
        return {.failure = NodeFault(v1::FAILURE_KIND_REGISTRY, message)};
      }
      return {.reply = {.message = message}};
    }
    *order.mutable_logins(0) = *std::move(login);
    order.mutable_logins(0)->set_from_helper(true);
  }
  const nlohmann::json secret = MakePodSecret(settings_.name, order, call.pod_uid);
  PodAnswer answer = Send({.method = Method::kPost,
                           .path = PathOf("secrets"),
                           .body = kube::Serialize(secret),
                           .urgent = true});
  // A webhook that refuses an object may quote it.
  std::vector<std::pair<std::string, std::string>> masks = {{order.pod_credential(), "***"}};
  for (const v1::RegistryLogin& login : order.logins()) masks.emplace_back(login.password(), "***");
  for (const nlohmann::json& value : secret["data"])
    masks.emplace_back(value.get<std::string>(), "***");
  absl::StrReplaceAll(masks, &answer.reply.message);
  return answer;
}

PodAnswer PodCaller::Send(const kube::ApiRequest& request) {
  PodAnswer answer = {.reply = api_.Call(request, connections_, stop_)};
  if (!answer.reply.ok() || request.method == Method::kDelete) return answer;
  answer.pod_uid =
      kube::MetadataText(kube::ParseObject(std::exchange(answer.reply.body, "")), "uid");
  if (answer.pod_uid.empty()) answer.reply = {.message = "the API server's answer is no object"};
  return answer;
}

std::string PodCaller::PathOf(const std::string& kind) const {
  return kube::CollectionPath(settings_.pods.namespace_name, kind);
}

}  // namespace buildml::agent
