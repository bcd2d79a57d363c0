#include "agent/cluster/manifest/cluster_view.h"

#include <algorithm>
#include <set>

#include "absl/strings/strip.h"
#include "agent/host/features.h"

namespace buildml::agent {
namespace {

constexpr Bytes kUsualDefaultMemory = GiB(2);
constexpr char kLimitsPrefix[] = "limits.";
// Unlike "pods", this key of a quota also counts the Pods that have ended.
constexpr char kStoredPodsKey[] = "count/pods";

bool QuotaCounts(const QuotaFacts& quota, const OtherPodFacts& pod) {
  return std::ranges::all_of(quota.scopes,
                             [&](const auto& one) { return one.IsMetBy(pod.scopes); });
}

// The resource that a quota's key bounds: "cpu" for "requests.cpu".
std::string ResourceOfQuotaKey(absl::string_view key) {
  if (key == kStoredPodsKey) return kPodsResource;
  if (!absl::ConsumePrefix(&key, "requests.")) absl::ConsumePrefix(&key, kLimitsPrefix);
  return std::string(key);
}

// QuotaLimit.resource for a quota's key. Empty if the key bounds nothing that jobs ask for.
std::string ChargeOfQuotaKey(const std::string& key, const std::set<std::string>& devices) {
  std::string resource = ResourceOfQuotaKey(key);
  if (resource == kCpuResource) return "millicpus";
  if (resource == kMemoryResource) return "memory_bytes";
  if (resource == kDiskResource) return "disk_bytes";
  // Kubernetes ignores a device's name without "requests." before it.
  const bool is_device = key.starts_with("requests.") && devices.contains(resource);
  return resource == kPodsResource || is_device ? resource : "";
}

int64_t UsedByOtherPods(const QuotaFacts& quota, const std::string& key,
                        const ClusterFacts& facts) {
  const std::string resource = ResourceOfQuotaKey(key);
  int64_t used = 0;
  for (const auto& [name, pod] : facts.other_pods) {
    if ((pod.has_ended && key != kStoredPodsKey) || !QuotaCounts(quota, pod)) continue;
    const Amounts& amounts = key.starts_with(kLimitsPrefix) ? pod.limits : pod.requests;
    used += resource == kPodsResource ? 1 : AmountOf(amounts, resource);
    used = std::min(used, kLargestAmount);
  }
  return used;
}

// Adds the bounds of the quotas that count this pool's Pods. Needs the cluster's groups.
void AddQuotas(const PodSettings& settings, const ClusterFacts& facts, v1::Cluster& cluster,
               NamespaceRules& rules) {
  std::set<std::string> devices;
  for (const v1::NodeGroup& group : cluster.groups()) {
    for (const v1::Device& device : group.devices()) devices.insert(device.resource());
  }
  const OtherPodFacts own = PodWithoutJob(settings.pod_template, rules);
  for (const auto& [name, quota] : facts.quotas) {
    if (!QuotaCounts(quota, own)) continue;
    for (const auto& [key, hard] : quota.hard) {
      const std::string charge = ChargeOfQuotaKey(key, devices);
      if (charge.empty()) continue;
      if (key.starts_with(kLimitsPrefix)) rules.counted_limits.insert(ResourceOfQuotaKey(key));
      v1::QuotaLimit& limit = *cluster.add_quota_limits();
      limit.set_quota(name);
      limit.set_key(key);
      limit.set_resource(charge);
      limit.set_hard(hard);
      limit.set_used_by_others(UsedByOtherPods(quota, key, facts));
    }
  }
}

v1::PodResources ToPodResources(const Amounts& amounts) {
  v1::PodResources resources;
  resources.set_millicpus(AmountOf(amounts, kCpuResource));
  resources.set_memory_bytes(AmountOf(amounts, kMemoryResource));
  resources.set_disk_bytes(AmountOf(amounts, kDiskResource));
  return resources;
}

void AddBoundsOnPods(const PodSettings& settings, const NamespaceRules& rules,
                     v1::Cluster& cluster) {
  cluster.set_max_pods(settings.max_pods);
  cluster.set_max_pending_pods(settings.max_pending_pods);
  cluster.set_pending_timeout_seconds(static_cast<int32_t>(
      std::clamp<int64_t>(absl::ToInt64Seconds(settings.pending_timeout), 1, INT32_MAX)));
  cluster.mutable_capabilities()->Assign(settings.capabilities.begin(),
                                         settings.capabilities.end());

  // The server charges nodes and quotas alike, so the overhead is the limit where a quota counts
  // it.
  OtherPodFacts overhead = PodWithoutJob(settings.pod_template, rules);
  for (const std::string& resource : rules.counted_limits) {
    RaiseAmounts({{resource, AmountOf(overhead.limits, resource)}}, overhead.requests);
  }
  *cluster.mutable_pod_overhead() = ToPodResources(overhead.requests);

  Amounts largest = LargestJob(settings.pod_template, rules);
  // To the server, zero is no bound.
  for (auto& [resource, amount] : largest) amount = std::max<int64_t>(amount, 1);
  *cluster.mutable_largest_grant() = ToPodResources(largest);

  Amounts usual = rules.ranges.default_limits;
  usual.try_emplace(kMemoryResource, kUsualDefaultMemory.count());
  if (settings.default_memory) usual[kMemoryResource] = settings.default_memory->count();
  RaiseAmounts(rules.ranges.container_min, usual);
  LowerAmounts(largest, usual);
  cluster.set_default_memory_bytes(usual.at(kMemoryResource));
}

v1::Host HostOfSettings(const PodSettings& settings) {
  v1::Host host;
  host.set_engine("kubernetes");
  host.mutable_labels()->insert(settings.labels.begin(), settings.labels.end());
  *host.mutable_volumes() = AllowedVolumesOf(settings);
  host.set_can_bake(!settings.buildkit_image.empty());
  AnnounceFeatures(host);
  host.mutable_cluster()->set_namespace_name(settings.namespace_name);
  return host;
}

}  // namespace

ClusterView DescribeCluster(const PodSettings& settings, const ClusterFacts& facts) {
  ClusterView view = {.host = HostOfSettings(settings)};
  v1::Cluster& cluster = *view.host.mutable_cluster();
  for (GroupOfNodes& group : GroupNodes(settings, facts)) {
    view.targets[group.description.name()] = std::move(group.target);
    *cluster.add_groups() = std::move(group.description);
  }
  for (const auto& [name, range] : facts.limit_ranges) view.rules.ranges.Merge(range);
  AddQuotas(settings, facts, cluster, view.rules);
  AddBoundsOnPods(settings, view.rules, cluster);
  return view;
}

}  // namespace buildml::agent
