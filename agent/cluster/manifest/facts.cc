#include "agent/cluster/manifest/facts.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "agent/cluster/manifest/json_items.h"
#include "agent/cluster/manifest/node_devices.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

bool IsLabelOfInterest(const std::string& key, const PodSettings& settings) {
  const auto selects_by_it = [&key](const auto& group) { return group.selector.contains(key); };
  return key == kArchLabel || DescribesDevices(key) ||
         std::ranges::count(settings.node_labels, key) > 0 ||
         std::ranges::any_of(settings.node_groups, selects_by_it);
}

std::string ProblemOfNode(const nlohmann::json& node) {
  if (MemberOf(node, "metadata").contains("deletionTimestamp")) return "it is being deleted";
  if (MemberOf(MemberOf(node, "spec"), "unschedulable") == true) return "it is cordoned";
  for (const nlohmann::json& condition :
       JsonItems(MemberOf(MemberOf(node, "status"), "conditions"))) {
    if (TextMember(condition, "type") != "Ready") continue;
    if (TextMember(condition, "status") == "True") return "";
    const std::string reason = TextMember(condition, "reason");
    if (!reason.empty()) return absl::StrCat("it is not ready (", Shorten(reason), ")");
  }
  return "it is not ready";
}

// The Pod's "requests" or "limits", added up as Kubernetes' scheduler and quotas do.
Amounts AmountsOfPod(const nlohmann::json& spec, const char* which) {
  const auto amounts_of = [which](const nlohmann::json& holder) {
    return ReadAmounts(MemberOf(MemberOf(holder, "resources"), which));
  };
  Amounts running;
  Amounts starting;
  for (const nlohmann::json& container : JsonItems(MemberOf(spec, "initContainers"))) {
    // An init container runs beside the sidecars that come before it.
    Amounts with_sidecars = running;
    AddAmounts(amounts_of(container), with_sidecars);
    RaiseAmounts(with_sidecars, starting);
    if (TextMember(container, "restartPolicy") == "Always") running = std::move(with_sidecars);
  }
  for (const nlohmann::json& container : JsonItems(MemberOf(spec, "containers"))) {
    AddAmounts(amounts_of(container), running);
  }
  RaiseAmounts(starting, running);
  for (const auto& [resource, amount] : amounts_of(spec)) running[resource] = amount;
  AddAmounts(ReadAmounts(MemberOf(spec, "overhead")), running);
  return running;
}

bool LooksAtOtherNamespaces(const nlohmann::json& spec) {
  const auto looks = [](const nlohmann::json& term) {
    return term.contains("namespaceSelector") || !JsonItems(MemberOf(term, "namespaces")).empty();
  };
  for (const char* kind : {"podAffinity", "podAntiAffinity"}) {
    const nlohmann::json& affinity = MemberOf(MemberOf(spec, "affinity"), kind);
    if (std::ranges::any_of(JsonItems(MemberOf(affinity, kRequiredAffinity)), looks)) return true;
    for (const nlohmann::json& weighted : JsonItems(MemberOf(affinity, kPreferredAffinity))) {
      if (looks(MemberOf(weighted, "podAffinityTerm"))) return true;
    }
  }
  return false;
}

}  // namespace

NodeFacts ReadNode(const nlohmann::json& node, const PodSettings& settings) {
  const nlohmann::json& metadata = MemberOf(node, "metadata");
  const nlohmann::json& status = MemberOf(node, "status");
  const nlohmann::json& pod_spec = settings.pod_template.spec();
  LabelMap labels = ReadLabelMap(MemberOf(metadata, "labels"));
  if (LabelOf(labels, kOsLabel) != "linux" || !ParseArch(LabelOf(labels, kArchLabel)).ok() ||
      !SelectsNode(pod_spec, TextMember(metadata, "name"), labels)) {
    return {};
  }
  std::erase_if(labels,
                [&](const auto& label) { return !IsLabelOfInterest(label.first, settings); });
  NodeFacts facts = {.is_selected = true,
                     .labels = std::move(labels),
                     .capacity = ReadAmounts(MemberOf(status, "capacity")),
                     .allocatable = ReadAmounts(MemberOf(status, "allocatable")),
                     .problem = ProblemOfNode(node)};
  for (const nlohmann::json& item : JsonItems(MemberOf(MemberOf(node, "spec"), "taints"))) {
    Taint taint = {TextMember(item, "key"), TextMember(item, "value"), TextMember(item, "effect")};
    if (taint == ArmTaint() && LabelOf(facts.labels, kArchLabel) == taint.value) continue;
    if (taint.effect != "PreferNoSchedule" && !Tolerates(pod_spec, taint)) {
      facts.taints.push_back(std::move(taint));
    }
  }
  return facts;
}

OtherPodFacts ReadOtherPod(const nlohmann::json& pod) {
  const nlohmann::json& spec = MemberOf(pod, "spec");
  const std::string phase = TextMember(MemberOf(pod, "status"), "phase");
  OtherPodFacts facts = {.has_ended = phase == "Succeeded" || phase == "Failed",
                         .node = TextMember(spec, "nodeName"),
                         .requests = AmountsOfPod(spec, "requests"),
                         .limits = AmountsOfPod(spec, "limits")};
  const auto names = [&facts](const char* resource) {
    return AmountOf(facts.requests, resource) > 0 || AmountOf(facts.limits, resource) > 0;
  };
  facts.scopes[names(kCpuResource) || names(kMemoryResource) ? "NotBestEffort" : "BestEffort"];
  facts.scopes[spec.contains("activeDeadlineSeconds") ? "Terminating" : "NotTerminating"];
  if (LooksAtOtherNamespaces(spec)) facts.scopes["CrossNamespacePodAffinity"];
  if (std::string name = TextMember(spec, "priorityClassName"); !name.empty()) {
    facts.scopes["PriorityClass"] = std::move(name);
  }
  return facts;
}

QuotaFacts ReadQuota(const nlohmann::json& quota) {
  const nlohmann::json& spec = MemberOf(quota, "spec");
  QuotaFacts facts = {
      .hard = ReadAmounts(MemberOf(spec, "hard")),
      .scopes = ReadLabelRequirements(MemberOf(MemberOf(spec, "scopeSelector"), "matchExpressions"),
                                      "scopeName")};
  for (const nlohmann::json& scope : JsonItems(MemberOf(spec, "scopes"))) {
    facts.scopes.push_back({.key = JsonText(scope), .operation = "Exists"});
  }
  return facts;
}

void LimitRangeFacts::Merge(const LimitRangeFacts& other) {
  RaiseAmounts(other.container_min, container_min);
  LowerAmounts(other.container_max, container_max);
  LowerAmounts(other.default_requests, default_requests);
  LowerAmounts(other.default_limits, default_limits);
  RaiseAmounts(other.pod_min, pod_min);
  LowerAmounts(other.pod_max, pod_max);
  LowerAmounts(other.max_ratios, max_ratios);
}

LimitRangeFacts ReadLimitRange(const nlohmann::json& limit_range) {
  LimitRangeFacts all;
  for (const nlohmann::json& item : JsonItems(MemberOf(MemberOf(limit_range, "spec"), "limits"))) {
    const std::string type = TextMember(item, "type");
    if (type != "Container" && type != "Pod") continue;
    LimitRangeFacts one = {.default_requests = ReadAmounts(MemberOf(item, "defaultRequest")),
                           .default_limits = ReadAmounts(MemberOf(item, "default"))};
    (type == "Pod" ? one.pod_min : one.container_min) = ReadAmounts(MemberOf(item, "min"));
    (type == "Pod" ? one.pod_max : one.container_max) = ReadAmounts(MemberOf(item, "max"));
    for (const auto& [resource, text] : ReadLabelMap(MemberOf(item, "maxLimitRequestRatio"))) {
      one.max_ratios[resource] = std::max<int64_t>(ParseQuantity(text, 1000).value_or(0), 1000);
    }
    all.Merge(one);
  }
  return all;
}

}  // namespace buildml::agent
