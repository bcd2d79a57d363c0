// The rules by which a job fits a cluster's node, beyond those of any host.

#ifndef SERVER_SCHEDULER_POD_FIT_H_
#define SERVER_SCHEDULER_POD_FIT_H_

#include <string>

#include "server/scheduler/fit.h"

namespace buildml::server {

// The values of QuotaLimit.resource that are not a device's.
inline constexpr char kQuotaPods[] = "pods";
inline constexpr char kQuotaMillicpus[] = "millicpus";
inline constexpr char kQuotaMemory[] = "memory_bytes";
inline constexpr char kQuotaDisk[] = "disk_bytes";

// How much of a QuotaLimit.resource the Pod with this grant uses, with its overhead.
int64_t QuotaChargeOf(const v1::Grant& grant, const v1::Cluster& cluster,
                      const std::string& resource);
std::string FormatQuotaAmount(const std::string& resource, int64_t amount);
// As in "the ResourceQuota "builds" limits requests.cpu to 64".
std::string DescribeQuotaLimit(const v1::QuotaLimit& limit);

// The description of one node of `group`, as a host. Its sizes are those of the largest grant, and
// its `cluster` has only that group, without its nodes, and only what decides whether a job fits.
// That group's `memory_bytes` is what MostMemoryOn gives.
v1::Host ShapeOf(const v1::Host& controller, const v1::NodeGroup& group);

// Why the cluster would refuse the job's Pod on a node of this shape, however much is free. Empty
// if it would not.
std::string WhyPodIsUnfit(const HostRequirements& need, const v1::Host& shape);

// The most memory that history or a retry may give one job on the host, or on a node of this shape.
// A quota, a LimitRange and the namespace's other Pods can make that less than a node has.
Bytes MostMemoryOn(const v1::Host& host);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_POD_FIT_H_
