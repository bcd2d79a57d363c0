#include "server/scheduler/cluster_limits.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

// Kubernetes' own limit on the name of a node or a Pod.
constexpr size_t kLongestObjectName = 253;
constexpr size_t kLongestPodReason = 1000;
// A node is far smaller than the largest host, so that the sum over a cluster cannot overflow.
constexpr int64_t kLargestNodeSize = kLargestSize.count() / 16;

int64_t BoundAmount(int64_t amount, int64_t most) { return std::clamp<int64_t>(amount, 0, most); }

template <typename Sized>
void BoundSizes(Sized& sized) {
  sized.set_millicpus(BoundAmount(sized.millicpus(), kMostMillicpus));
  sized.set_memory_bytes(BoundAmount(sized.memory_bytes(), kLargestNodeSize));
  sized.set_disk_bytes(BoundAmount(sized.disk_bytes(), kLargestNodeSize));
}

// Keeps the items for which `keep` is true, and returns how many were dropped.
template <typename Item, typename Keep>
int KeepOnly(google::protobuf::RepeatedPtrField<Item>& items, Keep keep) {
  int kept = 0;
  for (int index = 0; index < items.size(); ++index) {
    if (keep(items.Get(index))) items.SwapElements(kept++, index);
  }
  const int dropped = items.size() - kept;
  items.DeleteSubrange(kept, dropped);
  return dropped;
}

// Notes `name` in `seen` if it is new and `seen` has fewer than `most`, and returns whether it did.
bool AdmitName(const std::string& name, int most, std::set<std::string>& seen) {
  return !name.empty() && name.size() <= kLongestObjectName && name == Printable(name) &&
         std::ssize(seen) < most && seen.insert(name).second;
}

}  // namespace

void BoundCluster(v1::Host& host) {
  host.clear_ephemeral();
  host.clear_devices();
  v1::Cluster& cluster = *host.mutable_cluster();
  BoundSizes(*cluster.mutable_pod_overhead());
  BoundSizes(*cluster.mutable_largest_grant());
  cluster.set_default_memory_bytes(BoundAmount(cluster.default_memory_bytes(), kLargestNodeSize));
  cluster.set_max_pending_pods(std::clamp(cluster.max_pending_pods(), 0, kMostPendingPods));
  int seen_limits = 0;
  const int limits = KeepOnly(*cluster.mutable_quota_limits(), [&](const v1::QuotaLimit&) {
    return ++seen_limits <= kMostQuotaLimits;
  });
  for (v1::QuotaLimit& limit : *cluster.mutable_quota_limits()) {
    limit.set_hard(BoundAmount(limit.hard(), int64_t{1} << 61));
    limit.set_used_by_others(BoundAmount(limit.used_by_others(), int64_t{1} << 61));
  }

  std::set<std::string> group_names;
  const int groups = KeepOnly(*cluster.mutable_groups(), [&](const v1::NodeGroup& group) {
    return AdmitName(group.name(), kMostNodeGroups, group_names);
  });
  std::set<std::string> node_names;
  int nodes = 0;
  int devices = 0;
  for (v1::NodeGroup& group : *cluster.mutable_groups()) {
    BoundSizes(group);
    std::set<std::string> device_ids;
    devices += KeepOnly(*group.mutable_devices(), [&](const v1::Device& device) {
      return AdmitName(device.id(), kMostDevicesOfNode, device_ids);
    });
    nodes += KeepOnly(*group.mutable_nodes(), [&](const v1::Node& node) {
      return AdmitName(node.name(), kMostNodes, node_names);
    });
    for (v1::Node& node : *group.mutable_nodes()) {
      BoundSizes(*node.mutable_room());
      if (!node.problem().empty()) node.set_problem(Shorten(node.problem()));
    }
  }
  for (const auto& [count, noun] : {std::pair(groups, "node group"),
                                    {nodes, "node"},
                                    {devices, "device"},
                                    {limits, "quota limit"}}) {
    if (count == 0) continue;
    absl::StrAppend(host.mutable_discovery_problem(), host.discovery_problem().empty() ? "" : "; ",
                    "the server leaves out ", Count(count, noun),
                    ", being over its limit or without a name of its own");
  }
}

void MergePodStatus(const v1::PodStatus& reported, v1::PodStatus& status) {
  v1::PodStatus old = std::exchange(status, reported);
  const auto newer = [](const std::string& is, const std::string& was, size_t most) {
    return is.empty() ? was : Shorten(is, most);
  };
  status.set_name(newer(reported.name(), old.name(), kLongestObjectName));
  status.set_node(newer(reported.node(), old.node(), kLongestObjectName));
  status.set_disruption(newer(reported.disruption(), old.disruption(), kLongestPodReason));
  status.set_reason(Shorten(reported.reason(), kLongestPodReason));
  status.set_job_end(Shorten(reported.job_end()));
}

v1::Grant BoundPodGrant(const v1::Grant& claimed) {
  v1::Grant grant;
  grant.set_millicpus(claimed.millicpus());
  grant.set_memory_bytes(claimed.memory_bytes());
  grant.set_disk_bytes(claimed.disk_bytes());
  BoundSizes(grant);
  while (grant.device_ids_size() < std::min(claimed.device_ids_size(), kMostDevicesOfNode)) {
    grant.add_device_ids();
  }
  grant.mutable_pod()->set_group(Shorten(claimed.pod().group(), kLongestObjectName));
  grant.mutable_pod()->set_device_resource(
      Shorten(claimed.pod().device_resource(), kLongestObjectName));
  return grant;
}

}  // namespace buildml::server
