#include "agent/cluster/manifest/pod_sizes.h"

#include <algorithm>
#include <array>

#include "absl/numeric/int128.h"
#include "agent/cluster/manifest/json_items.h"
#include "common/api/pod_contract.h"

namespace buildml::agent {
namespace {

constexpr std::array kSizedResources = {kCpuResource, kMemoryResource, kDiskResource};

// The limit on disk where one is needed and none is stated. For `agent` it is the room for the git
// mirror, the log and copies of outputs, beyond the job's `runs_on.disk`.
constexpr Bytes kUnstatedDiskLimit = GiB(10);

ContainerSize SizeInTemplate(const nlohmann::json& container) {
  const nlohmann::json& resources = MemberOf(container, "resources");
  return {ReadAmounts(MemberOf(resources, "requests")), ReadAmounts(MemberOf(resources, "limits"))};
}

// Raises the request and the limit for `resource` to the least that the LimitRanges allow.
void RaiseToRanges(const LimitRangeFacts& ranges, const std::string& resource,
                   ContainerSize& size) {
  int64_t request =
      std::max(AmountOf(size.requests, resource), AmountOf(ranges.container_min, resource));
  if (const auto limit = size.limits.find(resource); limit != size.limits.end()) {
    if (const int64_t ratio = AmountOf(ranges.max_ratios, resource); ratio > 0) {
      const absl::int128 least = (absl::int128(limit->second) * 1000 + ratio - 1) / ratio;
      request = std::max(request, static_cast<int64_t>(least));
    }
    limit->second = std::max(limit->second, request);
  }
  // Even zero is written, since Kubernetes would fill in the limit or a LimitRange's default.
  size.requests[resource] = request;
}

nlohmann::json WriteSize(const ContainerSize& size) {
  return {{"requests", WriteAmounts(size.requests)}, {"limits", WriteAmounts(size.limits)}};
}

}  // namespace

bool NamespaceRules::NeedsLimit(const std::string& resource) const {
  // A quota lets a Pod through that has no limit on disk.
  return (resource != kDiskResource && counted_limits.contains(resource)) ||
         ranges.container_max.contains(resource) || ranges.default_limits.contains(resource) ||
         ranges.pod_max.contains(resource) || ranges.max_ratios.contains(resource);
}

ContainerSize SizeOfAgent(const PodTemplate& pod_template, const NamespaceRules& rules,
                          bool job_limits_disk) {
  const Amounts usual_requests = {{kCpuResource, 100}, {kMemoryResource, MiB(128).count()}};
  Amounts usual_limits = {{kCpuResource, 500},
                          {kMemoryResource, GiB(1).count()},
                          {kDiskResource, kUnstatedDiskLimit.count()}};
  LowerAmounts(rules.ranges.container_max, usual_limits);
  for (const auto& [resource, most] : rules.ranges.pod_max) {
    LowerAmounts({{resource, most / 4}}, usual_limits);
  }

  ContainerSize size = SizeInTemplate(pod_template.container(pod_contract::kAgentContainer));
  for (const std::string resource : kSizedResources) {
    const bool is_disk = resource == kDiskResource;
    if (rules.NeedsLimit(resource) || (is_disk && job_limits_disk)) {
      size.limits.try_emplace(resource, usual_limits.at(resource));
    } else if (is_disk) {
      size.limits.erase(resource);
    }
    int64_t request = AmountOf(usual_requests, resource);
    if (size.limits.contains(resource)) request = std::min(request, size.limits.at(resource));
    size.requests.try_emplace(resource, request);
    RaiseToRanges(rules.ranges, resource, size);
  }
  return size;
}

ContainerSize SizeOfJob(const PodTemplate& pod_template, const NamespaceRules& rules,
                        const v1::Grant& grant) {
  ContainerSize size = SizeInTemplate(pod_template.container(pod_contract::kJobContainer));
  size.requests[kCpuResource] = grant.millicpus();
  size.requests[kMemoryResource] = grant.memory_bytes();
  size.requests[kDiskResource] = grant.disk_bytes();
  // The kernel gives a cgroup no less than a hundredth of a CPU.
  size.limits[kCpuResource] = std::max<int64_t>(grant.millicpus(), 10);
  if (grant.memory_limit_bytes() > 0) {
    size.limits[kMemoryResource] = grant.memory_limit_bytes();
  } else if (rules.NeedsLimit(kMemoryResource)) {
    size.limits[kMemoryResource] = grant.memory_bytes();
  }
  if (grant.disk_bytes() > 0) {
    size.limits[kDiskResource] = grant.disk_bytes();
  } else if (rules.NeedsLimit(kDiskResource)) {
    Amounts most = rules.ranges.default_limits;
    LowerAmounts(LargestJob(pod_template, rules), most);
    size.limits[kDiskResource] =
        most.try_emplace(kDiskResource, kUnstatedDiskLimit.count()).first->second;
  }

  const Amounts others =
      rules.ranges.pod_min.empty() ? Amounts() : PodWithoutJob(pod_template, rules).requests;
  for (const std::string resource : kSizedResources) {
    RaiseAmounts(
        {{resource, AmountOf(rules.ranges.pod_min, resource) - AmountOf(others, resource)}},
        size.requests);
    RaiseToRanges(rules.ranges, resource, size);
  }
  if (!grant.device_ids().empty()) {
    const std::string& resource = grant.pod().device_resource();
    size.requests[resource] = size.limits[resource] = grant.device_ids_size();
  }
  return size;
}

OtherPodFacts PodWithoutJob(const PodTemplate& pod_template, const NamespaceRules& rules) {
  nlohmann::json spec = pod_template.spec();
  const nlohmann::json agent = {
      {"resources", WriteSize(SizeOfAgent(pod_template, rules, /*job_limits_disk=*/true))}};
  spec["containers"] = nlohmann::json::array({agent});
  // The template's own containers get Kubernetes' defaults: first from their limits, and then from
  // the LimitRanges.
  for (nlohmann::json& container : spec["initContainers"]) {
    ContainerSize size = SizeInTemplate(container);
    size.requests.insert(size.limits.begin(), size.limits.end());
    size.requests.insert(rules.ranges.default_requests.begin(),
                         rules.ranges.default_requests.end());
    size.limits.insert(rules.ranges.default_limits.begin(), rules.ranges.default_limits.end());
    container["resources"] = WriteSize(size);
  }
  return ReadOtherPod({{"spec", std::move(spec)}});
}

Amounts LargestJob(const PodTemplate& pod_template, const NamespaceRules& rules) {
  Amounts most = rules.ranges.container_max;
  if (rules.ranges.pod_max.empty()) return most;
  const Amounts others = PodWithoutJob(pod_template, rules).limits;
  for (const auto& [resource, amount] : rules.ranges.pod_max) {
    LowerAmounts({{resource, std::max<int64_t>(amount - AmountOf(others, resource), 0)}}, most);
  }
  return most;
}

}  // namespace buildml::agent
