// What a cluster's quotas leave for more Pods.

#ifndef SERVER_SCHEDULER_POD_QUOTA_H_
#define SERVER_SCHEDULER_POD_QUOTA_H_

#include <map>
#include <string>

#include "server/scheduler/fit.h"

namespace buildml::server {

// The ResourceQuotas of a cluster's namespace and its `max_pods`, less the Pods that were taken.
class PodQuota {
 public:
  PodQuota() = default;
  // All that `cluster` allows the controller's Pods. It must outlive this object.
  explicit PodQuota(const v1::Cluster& cluster);

  void Take(const v1::Grant& grant) { Add(grant, -1); }
  void Give(const v1::Grant& grant) { Add(grant, 1); }
  bool Has(const v1::Grant& grant) const { return Lacking(grant) == nullptr; }
  // Reduces what a node has free to what one more Pod may ask for.
  void Limit(FreeResources& available) const;
  // Why the Pod is not allowed, in words. Empty if it is.
  std::string Shortfall(const v1::Grant& grant) const;

 private:
  struct Bound {
    int64_t left = 0;
    // Null for `max_pods`.
    const v1::QuotaLimit* limit = nullptr;
  };
  // By QuotaLimit.resource: the tightest bound.
  using Bounds = std::map<std::string, Bound>;

  void Add(const v1::Grant& grant, int sign);
  const Bounds::value_type* Lacking(const v1::Grant& grant) const;

  const v1::Cluster* cluster_ = nullptr;
  Bounds bounds_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_POD_QUOTA_H_
