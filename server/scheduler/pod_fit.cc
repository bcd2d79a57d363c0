#include "server/scheduler/pod_fit.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

std::string WhyOverLimitRange(const v1::Requirements& asked, const v1::PodResources& largest) {
  const auto over = [](const char* resource, const char* noun, int64_t wanted, int64_t most) {
    if (most == 0 || wanted <= most) return std::string();
    return absl::StrCat("the job needs ", FormatQuotaAmount(resource, wanted), noun,
                        " and the namespace's LimitRange allows ",
                        FormatQuotaAmount(resource, most));
  };
  std::string why = over(kQuotaMillicpus, " CPUs", asked.millicpus(), largest.millicpus());
  if (!why.empty()) return why;
  why = over(kQuotaMemory, " of memory", asked.memory_bytes(), largest.memory_bytes());
  if (!why.empty()) return why;
  return over(kQuotaDisk, " of disk", asked.disk_bytes(), largest.disk_bytes());
}

// Why a quota is too small for a Pod with this grant, even with no other Pod in the namespace.
std::string WhyOverQuota(const v1::Grant& grant, const v1::Cluster& cluster) {
  for (const v1::QuotaLimit& limit : cluster.quota_limits()) {
    const int64_t charge = QuotaChargeOf(grant, cluster, limit.resource());
    if (charge <= limit.hard()) continue;
    return absl::StrCat(DescribeQuotaLimit(limit), ", and the job's Pod needs ",
                        FormatQuotaAmount(limit.resource(), charge));
  }
  return "";
}

// The most memory to give a job that the server sizes. The namespace's other Pods may stay for
// ever, as the controller's own does, so their part is left out. Where they have more than half,
// they are more likely to be passing, and the job waits for them.
int64_t MostMemoryIn(const v1::Cluster& cluster, const v1::NodeGroup& group) {
  int64_t all = group.memory_bytes();
  int64_t left = group.nodes_size() < std::max(group.max_nodes(), 1) ? all : 0;
  for (const v1::Node& node : group.nodes()) left = std::max(left, node.room().memory_bytes());
  for (const v1::QuotaLimit& limit : cluster.quota_limits()) {
    if (limit.resource() != kQuotaMemory) continue;
    all = std::min(all, limit.hard());
    left = std::min(left, limit.hard() - limit.used_by_others());
  }
  int64_t most = std::clamp(left, all / 2, all) - cluster.pod_overhead().memory_bytes();
  if (const int64_t largest = cluster.largest_grant().memory_bytes(); largest > 0) {
    most = std::min(most, largest);
  }
  return std::max<int64_t>(most, 0);
}

}  // namespace

int64_t QuotaChargeOf(const v1::Grant& grant, const v1::Cluster& cluster,
                      const std::string& resource) {
  const v1::PodResources& overhead = cluster.pod_overhead();
  if (resource == kQuotaPods) return 1;
  if (resource == kQuotaMillicpus) return grant.millicpus() + overhead.millicpus();
  if (resource == kQuotaMemory) return grant.memory_bytes() + overhead.memory_bytes();
  if (resource == kQuotaDisk) return grant.disk_bytes() + overhead.disk_bytes();
  return resource == grant.pod().device_resource() ? grant.device_ids_size() : 0;
}

std::string FormatQuotaAmount(const std::string& resource, int64_t amount) {
  if (resource == kQuotaMillicpus) return FormatMillicpus(amount);
  if (resource == kQuotaMemory || resource == kQuotaDisk) return FormatBytes(Bytes(amount));
  return absl::StrCat(amount);
}

std::string DescribeQuotaLimit(const v1::QuotaLimit& limit) {
  return absl::StrCat("the ResourceQuota ", Quote(limit.quota()), " limits ", Shorten(limit.key()),
                      " to ", FormatQuotaAmount(limit.resource(), limit.hard()));
}

v1::Host ShapeOf(const v1::Host& controller, const v1::NodeGroup& group) {
  v1::Host shape = controller;
  const v1::PodResources& overhead = controller.cluster().pod_overhead();
  shape.set_arch(group.arch());
  shape.set_millicpus(std::max<int64_t>(group.millicpus() - overhead.millicpus(), 0));
  shape.set_memory_bytes(std::max<int64_t>(group.memory_bytes() - overhead.memory_bytes(), 0));
  shape.set_disk_bytes(std::max<int64_t>(group.disk_bytes() - overhead.disk_bytes(), 0));
  for (const auto& [name, value] : group.labels()) (*shape.mutable_labels())[name] = value;
  *shape.mutable_devices() = group.devices();
  v1::Cluster& cluster = *shape.mutable_cluster();
  for (v1::QuotaLimit& limit : *cluster.mutable_quota_limits()) limit.clear_used_by_others();
  cluster.clear_groups();
  v1::NodeGroup& own = *cluster.add_groups();
  own.set_name(group.name());
  own.set_memory_bytes(MostMemoryIn(controller.cluster(), group));
  own.set_accelerator_jobs_only(group.accelerator_jobs_only());
  own.set_all_devices_at_once(group.all_devices_at_once());
  return shape;
}

std::string WhyPodIsUnfit(const HostRequirements& need, const v1::Host& shape) {
  const v1::Cluster& cluster = shape.cluster();
  const v1::NodeGroup& group = cluster.groups(0);
  const v1::Requirements& asked = need.requirements;
  if (group.accelerator_jobs_only() && !need.wants_devices()) {
    return "the nodes take only jobs with an accelerator";
  }
  if (group.all_devices_at_once() && need.wants_devices() &&
      asked.accelerator().count() != shape.devices_size()) {
    return absl::StrCat("a job must ask for all ", shape.devices_size(), " devices of a node");
  }
  for (const std::string& capability : need.capabilities) {
    if (absl::c_linear_search(cluster.capabilities(), capability)) continue;
    return absl::StrCat("the cluster does not let jobs add the capability ", capability);
  }
  if (need.bake && !shape.can_bake()) return "the job bakes, and the cluster has no BuildKit";
  if (std::string why = WhyOverLimitRange(asked, cluster.largest_grant()); !why.empty()) return why;
  if (cluster.quota_limits().empty()) return "";

  v1::Grant least;
  least.set_millicpus(asked.millicpus());
  least.set_memory_bytes(asked.memory_bytes());
  least.set_disk_bytes(asked.disk_bytes());
  std::string why = WhyOverQuota(least, cluster);
  if (!why.empty() || !need.wants_devices()) return why;
  // A node may have several sorts of device, each with a quota of its own.
  for (const v1::Device& device : shape.devices()) {
    if (device.resource() == least.pod().device_resource() ||
        !DeviceSuits(device, asked.accelerator())) {
      continue;
    }
    least.mutable_pod()->set_device_resource(device.resource());
    while (least.device_ids_size() < std::min(asked.accelerator().count(), shape.devices_size())) {
      least.add_device_ids();
    }
    why = WhyOverQuota(least, cluster);
    if (why.empty()) break;
  }
  return why;
}

Bytes MostMemoryOn(const v1::Host& host) {
  return Bytes(host.has_cluster() ? host.cluster().groups(0).memory_bytes() : host.memory_bytes());
}

}  // namespace buildml::server
