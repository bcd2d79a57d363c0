// Bounds on what a cluster's controller may report.

#ifndef SERVER_SCHEDULER_CLUSTER_LIMITS_H_
#define SERVER_SCHEDULER_CLUSTER_LIMITS_H_

#include "server/scheduler/types.h"

namespace buildml::server {

// Caps on the CPUs, memory and disk that an agent reports: beyond any real host, and low enough
// that sums over a fleet or over a host's allocations cannot overflow.
inline constexpr int64_t kMostMillicpus = 1'000'000'000;
inline constexpr Bytes kLargestSize = GiB(int64_t{1} << 22);

inline constexpr int kMostNodes = 10'000;
inline constexpr int kMostNodeGroups = 256;
inline constexpr int kMostDevicesOfNode = 1024;
inline constexpr int kMostQuotaLimits = 256;
inline constexpr int kMostPendingPods = 1000;
// The most nodes, of all groups together, that are counted on before they exist.
inline constexpr int kMostFutureNodes = 4096;

// Cuts the description of a cluster down to these bounds, and drops groups and nodes whose name is
// missing or repeated. Host.discovery_problem then says what was left out.
void BoundCluster(v1::Host& host);

// Puts what a controller or a Pod reports into `status`. A Pod never leaves its node, and a
// disruption stands, so a report that leaves those out keeps them.
void MergePodStatus(const v1::PodStatus& reported, v1::PodStatus& status);

// The allocation that a controller reports for an attempt which the server does not know.
v1::Grant BoundPodGrant(const v1::Grant& claimed);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_CLUSTER_LIMITS_H_
