#include "agent/cluster/manifest/pod.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "agent/cluster/manifest/json_items.h"
#include "agent/cluster/manifest/pod_mounts.h"
#include "agent/cluster/manifest/pod_sizes.h"
#include "agent/cluster/manifest/pod_users.h"
#include "agent/host/accelerators.h"
#include "common/api/pod_builder_contract.h"
#include "common/api/pod_contract.h"
#include "common/api/pod_support.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The time after `stop_grace` in which the agent sends the end of the log.
constexpr absl::Duration kTimeToReport = absl::Seconds(20);

// Kubernetes expands "$(NAME)" in a command, and takes "$$" for "$".
nlohmann::json LiteralCommand(std::vector<std::string> words) {
  for (std::string& word : words) absl::StrReplaceAll({{"$", "$$"}}, &word);
  return words;
}

void SetPodVariable(const char* name, const char* value, nlohmann::json& container) {
  container["env"].push_back({{"name", name}, {"value", value}});
}

nlohmann::json StartContainer(const PodSettings& settings, const char* name,
                              const std::string& image, const ContainerSize& size) {
  nlohmann::json container = settings.pod_template.container(name);
  container["name"] = name;
  container["image"] = image;
  container["resources"]["requests"] = WriteAmounts(size.requests);
  container["resources"]["limits"] = WriteAmounts(size.limits);
  return container;
}

std::vector<std::string> CommandOfAgent(const PodSettings& settings, const CacheCopies& caches) {
  const auto in_words = [](absl::Duration time) {
    return absl::StrCat(absl::ToInt64Milliseconds(time), "ms");
  };
  std::vector<std::string> command = {"buildagent-ml", pod_contract::kCommand};
  const auto add = [&command](const char* flag, const std::string& value) {
    command.push_back(absl::StrCat(flag, "=", value));
  };
  add(pod_contract::kServerFlag,
      settings.pod_server.empty() ? settings.server : settings.pod_server);
  add(pod_contract::kStopGraceFlag, in_words(settings.stop_grace));
  add(pod_contract::kFinallyTimeoutFlag, in_words(settings.finally_timeout));
  if (caches.empty()) return command;
  std::vector<std::string> numbers;
  numbers.reserve(caches.size());
  for (const auto& [name, folder] : caches) numbers.push_back(folder.substr(folder.find('/') + 1));
  add(pod_contract::kCacheCopiesFlag, absl::StrJoin(numbers, ","));
  add(pod_contract::kCacheRetentionFlag, in_words(settings.cache_retention));
  return command;
}

nlohmann::json MakeAgentContainer(const PodSettings& settings, const v1::JobSpec& spec,
                                  const CacheCopies& caches, const ContainerSize& size) {
  nlohmann::json container =
      StartContainer(settings, pod_contract::kAgentContainer, settings.agent_image, size);
  container["command"] = LiteralCommand(CommandOfAgent(settings, caches));
  const std::vector<std::string> prepare =
      pod_contract::PrepareCommand(spec, /*agent_is_root=*/!FixedUserOf(settings));
  // Kubernetes expands nothing in a hook's command.
  if (!prepare.empty()) container["lifecycle"]["postStart"]["exec"]["command"] = prepare;
  SecureAgentContainer(settings, container);
  MountInAgent(settings, caches, container);
  return container;
}

absl::StatusOr<nlohmann::json> MakeJobContainer(const PodSettings& settings,
                                                const v1::Assignment& order,
                                                const CacheCopies& caches,
                                                const ContainerSize& size) {
  const v1::JobSpec& spec = order.spec();
  const std::string& image =
      spec.has_bake() ? settings.buildkit_image : spec.image().pinned_reference();
  nlohmann::json container = StartContainer(settings, pod_contract::kJobContainer, image, size);
  container["command"] =
      LiteralCommand(spec.has_bake() ? pod_contract::BuilderCommand() : pod_contract::JobCommand());
  // CUDA's images ask NVIDIA's runtime for all of the node's GPUs. For a job with GPUs, the device
  // plugin overrides that.
  if (order.grant().device_ids().empty() ||
      KindOfResource(order.grant().pod().device_resource()) != kCuda) {
    SetPodVariable("NVIDIA_VISIBLE_DEVICES", "void", container);
  }
  // A stated driver overrides the image's, which NVIDIA's toolkit would otherwise enforce.
  if (!spec.requirements().accelerator().min_driver().empty()) {
    SetPodVariable("NVIDIA_DISABLE_REQUIRE", "true", container);
  }
  if (spec.has_bake()) {
    SecureBuilderContainer(container);
  } else {
    // The runtime would make the image's WORKDIR, as root's, even where that is in the workspace.
    container["workingDir"] = "/";
    RETURN_IF_ERROR(SecureJobContainer(settings, spec.container(), container));
  }
  RETURN_IF_ERROR(MountInJob(settings, spec, caches, container));
  return container;
}

nlohmann::json AboutNodeName(const char* operation, const std::string& node) {
  return {
      {"key", kNodeNameField}, {"operator", operation}, {"values", nlohmann::json::array({node})}};
}

// Adds a requirement to the Pod's required node affinity. `list` is "matchExpressions" or
// "matchFields".
void RequireOfNode(const char* list, const nlohmann::json& requirement, nlohmann::json& spec) {
  nlohmann::json& terms = spec["affinity"]["nodeAffinity"][kRequiredAffinity]["nodeSelectorTerms"];
  if (terms.is_null()) {
    terms[0][list].push_back(requirement);
    return;
  }
  // A node need match only one term, so each gets it. An empty term matches no node, and must stay
  // so.
  for (nlohmann::json& term : terms) {
    if (MemberOf(term, "matchExpressions").empty() && MemberOf(term, "matchFields").empty())
      continue;
    term[list].push_back(requirement);
  }
}

// Narrows the template's choice of nodes to the group's.
void SendToGroup(const GroupTarget& target, const v1::Grant& grant, nlohmann::json& spec) {
  for (const auto& [key, value] : target.selector) spec["nodeSelector"].emplace(key, value);
  for (const std::string& key : target.absent_labels) {
    RequireOfNode("matchExpressions", {{"key", key}, {"operator", "DoesNotExist"}}, spec);
  }
  for (const auto& [key, values] : target.barred_values) {
    RequireOfNode("matchExpressions", {{"key", key}, {"operator", "NotIn"}, {"values", values}},
                  spec);
  }
  for (const std::string& node : grant.pod().avoided_nodes()) {
    RequireOfNode("matchFields", AboutNodeName("NotIn", node), spec);
  }
  if (const Taint arm = ArmTaint(); LabelOf(target.selector, kArchLabel) == arm.value) {
    spec["tolerations"].push_back({{"key", arm.key}, {"value", arm.value}, {"effect", arm.effect}});
  }
  if (const std::string& node = grant.pod().preferred_node(); !node.empty()) {
    nlohmann::json preferred = {{"weight", 100}};
    preferred["preference"]["matchFields"].push_back(AboutNodeName("In", node));
    spec["affinity"]["nodeAffinity"][kPreferredAffinity].push_back(std::move(preferred));
  }
  if (!grant.device_ids().empty()) {
    spec["tolerations"].push_back(
        {{"key", UsualResourceOf(KindOfResource(grant.pod().device_resource()))},
         {"operator", "Exists"},
         {"effect", "NoSchedule"}});
  }
}

nlohmann::json MakePodMetadata(const PodSettings& settings, const v1::Assignment& order,
                               const CacheCopies& caches) {
  const std::string& scope = order.spec().scope();
  nlohmann::json metadata = settings.pod_template.metadata();
  metadata["name"] = PodName(order.attempt_id());
  metadata["namespace"] = settings.namespace_name;
  const bool is_trusted = scope == kProtectedScope || scope.starts_with(kUserScopePrefix);
  metadata["labels"][kNetworkLabel] = is_trusted ? "open" : "filtered";
  nlohmann::json& annotations = metadata["annotations"];
  annotations["buildml.dev/repository"] = Shorten(order.spec().repository());
  annotations["buildml.dev/scope"] = Shorten(scope);
  if (!caches.empty()) annotations[kCacheCopiesAnnotation] = nlohmann::json(caches).dump();
  // Autoscalers would otherwise end a build to empty its node.
  annotations.emplace("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
  annotations.emplace("karpenter.sh/do-not-disrupt", "true");
  return metadata;
}

absl::Status CheckPodOrder(const PodSettings& settings, const v1::Assignment& order) {
  const std::string why = WhyNotInPod(order.spec());
  if (!why.empty()) return absl::InvalidArgumentError(why);
  if (order.spec().has_bake() && settings.buildkit_image.empty()) {
    return absl::InvalidArgumentError("this cluster has no buildkit_image, for bake jobs");
  }
  const std::string& resource = order.grant().pod().device_resource();
  if (!order.grant().device_ids().empty() && KindOfResource(resource).empty()) {
    return absl::InvalidArgumentError(Quote(resource) + " is not an accelerator's resource");
  }
  return absl::OkStatus();
}

}  // namespace

std::string PodName(const std::string& attempt_id) { return "buildml-" + attempt_id; }

absl::StatusOr<nlohmann::json> MakePod(const PodSettings& settings, const ClusterView& view,
                                       const v1::Assignment& order, const CacheCopies& caches) {
  RETURN_IF_ERROR(CheckPodOrder(settings, order));
  const v1::Grant& grant = order.grant();
  const auto target = view.targets.find(grant.pod().group());
  if (target == view.targets.end()) {
    return absl::NotFoundError("the cluster no longer has the node group " +
                               Quote(grant.pod().group()));
  }
  const ContainerSize job_size = SizeOfJob(settings.pod_template, view.rules, grant);
  const ContainerSize agent_size =
      SizeOfAgent(settings.pod_template, view.rules, job_size.limits.contains(kDiskResource));
  ASSIGN_OR_RETURN(const nlohmann::json job, MakeJobContainer(settings, order, caches, job_size));

  nlohmann::json spec = settings.pod_template.spec();
  spec["containers"] =
      nlohmann::json::array({MakeAgentContainer(settings, order.spec(), caches, agent_size), job});
  spec["restartPolicy"] = "Never";
  spec.emplace("automountServiceAccountToken", false);
  spec.emplace("enableServiceLinks", false);
  spec.emplace("terminationGracePeriodSeconds",
               absl::ToInt64Seconds(settings.stop_grace + kTimeToReport));
  spec["securityContext"].emplace("seccompProfile", nlohmann::json{{"type", "RuntimeDefault"}});
  AddPodVolumes(order, PodName(order.attempt_id()), spec);
  SendToGroup(target->second, grant, spec);
  return nlohmann::json{{"apiVersion", "v1"},
                        {"kind", "Pod"},
                        {"metadata", MakePodMetadata(settings, order, caches)},
                        {"spec", std::move(spec)}};
}

}  // namespace buildml::agent
