// From a cluster's nodes, quotas and LimitRanges to the Host that its controller reports.

#ifndef AGENT_CLUSTER_MANIFEST_CLUSTER_VIEW_H_
#define AGENT_CLUSTER_MANIFEST_CLUSTER_VIEW_H_

#include <map>
#include <string>

#include "agent/cluster/manifest/facts.h"
#include "agent/cluster/manifest/node_groups.h"
#include "agent/cluster/manifest/pod_settings.h"
#include "agent/cluster/manifest/pod_sizes.h"
#include "buildml/v1/host.pb.h"

namespace buildml::agent {

struct ClusterView {
  // Whole, and with its lists in order. It has maps, so compare two with MessageDifferencer.
  v1::Host host;
  // By NodeGroup.name.
  std::map<std::string, GroupTarget> targets;
  NamespaceRules rules;
};

ClusterView DescribeCluster(const PodSettings& settings, const ClusterFacts& facts);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_CLUSTER_VIEW_H_
