// From an order and the operator's template to a Pod.

#ifndef AGENT_CLUSTER_MANIFEST_POD_H_
#define AGENT_CLUSTER_MANIFEST_POD_H_

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/status/statusor.h"
#include "agent/cluster/manifest/cache_copies.h"
#include "agent/cluster/manifest/cluster_view.h"
#include "agent/cluster/manifest/pod_settings.h"
#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

// The label by which a NetworkPolicy picks Pods: "filtered" on those that a host would filter, and
// "open" on the others.
inline constexpr char kNetworkLabel[] = "buildml.dev/network";

// The name of an attempt's Pod, and of its Secret.
std::string PodName(const std::string& attempt_id);

// The manifest of the order's Pod. It holds none of the order's scripts, variables or credentials.
//
// kInvalidArgument: the job asks for what this pool's Pods may not have.
// kNotFound: the order's node group is gone.
absl::StatusOr<nlohmann::json> MakePod(const PodSettings& settings, const ClusterView& view,
                                       const v1::Assignment& order, const CacheCopies& caches);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_POD_H_
