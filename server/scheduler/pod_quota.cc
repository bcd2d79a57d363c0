#include "server/scheduler/pod_quota.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/scheduler/pod_fit.h"

namespace buildml::server {

PodQuota::PodQuota(const v1::Cluster& cluster) : cluster_(&cluster) {
  if (cluster.max_pods() > 0) bounds_[kQuotaPods] = {.left = cluster.max_pods()};
  for (const v1::QuotaLimit& limit : cluster.quota_limits()) {
    const Bound bound = {limit.hard() - limit.used_by_others(), &limit};
    const auto [entry, is_new] = bounds_.try_emplace(limit.resource(), bound);
    if (!is_new && bound.left < entry->second.left) entry->second = bound;
  }
}

void PodQuota::Add(const v1::Grant& grant, int sign) {
  for (auto& [resource, bound] : bounds_) {
    bound.left += sign * QuotaChargeOf(grant, *cluster_, resource);
  }
}

const PodQuota::Bounds::value_type* PodQuota::Lacking(const v1::Grant& grant) const {
  for (const Bounds::value_type& entry : bounds_) {
    const int64_t charge = QuotaChargeOf(grant, *cluster_, entry.first);
    if (charge > 0 && charge > entry.second.left) return &entry;
  }
  return nullptr;
}

void PodQuota::Limit(FreeResources& available) const {
  for (const auto& entry : bounds_) {
    const std::string& resource = entry.first;
    int64_t left = entry.second.left - QuotaChargeOf(v1::Grant(), *cluster_, resource);
    if (resource == kQuotaPods) {
      available.pods = std::min(available.pods, entry.second.left);
    } else if (resource == kQuotaMillicpus) {
      available.free.millicpus = std::min(available.free.millicpus, left);
    } else if (resource == kQuotaMemory) {
      available.free.memory = std::min(available.free.memory, Bytes(left));
    } else if (resource == kQuotaDisk) {
      available.disk = std::min(available.disk, Bytes(left));
    } else {
      std::erase_if(available.devices, [&](const v1::Device* device) {
        return device->resource() == resource && left-- <= 0;
      });
    }
  }
}

std::string PodQuota::Shortfall(const v1::Grant& grant) const {
  const Bounds::value_type* const lacking = Lacking(grant);
  if (lacking == nullptr) return "";
  const auto& [resource, bound] = *lacking;
  if (bound.limit == nullptr) {
    return absl::StrCat("the cluster has its max_pods of ", Count(cluster_->max_pods(), "Pod"));
  }
  return absl::StrCat(DescribeQuotaLimit(*bound.limit), ", with ",
                      FormatQuotaAmount(resource, std::max<int64_t>(bound.left, 0)),
                      " left, and the job's Pod needs ",
                      FormatQuotaAmount(resource, QuotaChargeOf(grant, *cluster_, resource)));
}

}  // namespace buildml::server
