// What a controller keeps of the objects that it watches. Each reader takes any JSON, and leaves
// out what is malformed.

#ifndef AGENT_CLUSTER_MANIFEST_FACTS_H_
#define AGENT_CLUSTER_MANIFEST_FACTS_H_

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "agent/cluster/manifest/amounts.h"
#include "agent/cluster/manifest/pod_settings.h"
#include "agent/cluster/manifest/selectors.h"

namespace buildml::agent {

// A Node. Its heartbeats change nothing here.
struct NodeFacts {
  bool operator==(const NodeFacts&) const = default;

  // Whether the template's node selector and affinity let Pods go there. If not, the rest is empty.
  bool is_selected = false;
  // Only those that the settings or buildml read.
  LabelMap labels;
  // Those that keep Pods away, and that the template does not tolerate.
  std::vector<Taint> taints;
  Amounts capacity;
  Amounts allocatable;
  // Why it takes no new Pod, taints aside.
  std::string problem;
};
NodeFacts ReadNode(const nlohmann::json& node, const PodSettings& settings);

// A Pod of the namespace that is not this controller's.
struct OtherPodFacts {
  bool operator==(const OtherPodFacts&) const = default;

  // It has succeeded or failed, and takes no room.
  bool has_ended = false;
  // Empty until it is bound.
  std::string node;
  Amounts requests;
  Amounts limits;
  // The scopes of quotas that it is in, by name. The value is its class for "PriorityClass".
  LabelMap scopes;
};
OtherPodFacts ReadOtherPod(const nlohmann::json& pod);

// A ResourceQuota.
struct QuotaFacts {
  bool operator==(const QuotaFacts&) const = default;

  // By the quota's keys, such as "requests.cpu".
  Amounts hard;
  // What OtherPodFacts::scopes must meet for the quota to count a Pod.
  std::vector<LabelRequirement> scopes;
};
QuotaFacts ReadQuota(const nlohmann::json& quota);

// A LimitRange, or several together.
struct LimitRangeFacts {
  bool operator==(const LimitRangeFacts&) const = default;
  // Keeps the stricter of each bound.
  void Merge(const LimitRangeFacts& other);

  Amounts container_min;
  Amounts container_max;
  Amounts default_requests;
  Amounts default_limits;
  Amounts pod_min;
  Amounts pod_max;
  // The most that a limit may be, in thousandths of its request.
  Amounts max_ratios;
};
LimitRangeFacts ReadLimitRange(const nlohmann::json& limit_range);

// Each map is by the object's name.
struct ClusterFacts {
  std::map<std::string, NodeFacts> nodes;
  std::map<std::string, OtherPodFacts> other_pods;
  std::map<std::string, QuotaFacts> quotas;
  std::map<std::string, LimitRangeFacts> limit_ranges;
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_FACTS_H_
