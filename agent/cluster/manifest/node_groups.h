// Sorting a cluster's nodes into groups that are alike.

#ifndef AGENT_CLUSTER_MANIFEST_NODE_GROUPS_H_
#define AGENT_CLUSTER_MANIFEST_NODE_GROUPS_H_

#include <map>
#include <string>
#include <vector>

#include "agent/cluster/manifest/facts.h"
#include "agent/cluster/manifest/pod_settings.h"
#include "buildml/v1/host.pb.h"

namespace buildml::agent {

// What sends a Pod to the nodes of one group.
struct GroupTarget {
  LabelMap selector;
  // Labels that its nodes lack, and that nodes of other groups have.
  std::vector<std::string> absent_labels;
  // By a label's key, the values that would put a node in an earlier declared group.
  std::map<std::string, std::vector<std::string>> barred_values;
};

struct GroupOfNodes {
  v1::NodeGroup description;
  GroupTarget target;
};

// The declared groups, and one for each kind of the other nodes, in the order of their names.
std::vector<GroupOfNodes> GroupNodes(const PodSettings& settings, const ClusterFacts& facts);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_NODE_GROUPS_H_
