// Clusters and their nodes, as the API describes them.

#ifndef COMMON_API_CLUSTERS_H_
#define COMMON_API_CLUSTERS_H_

#include <string>
#include <vector>

#include "buildml/v1/fleet.pb.h"

namespace buildml {

// Where the attempt ran: "CONTROLLER/NODE" if its Pod had a node, and else its agent's name.
std::string HostNameOf(const v1::Attempt& attempt);

// One node group of an agent that is a cluster. It refers to that agent.
struct NodeGroupLoad {
  const v1::NodeGroup& group;
  const v1::NodeGroupUse& use;
  // The sum over the nodes that take Pods, and the part of it that any workload has. Both have
  // each resource of the group's devices.
  v1::PodResources all;
  v1::PodResources used;
};

// Empty for a host.
std::vector<NodeGroupLoad> LoadsOfNodeGroups(const v1::Agent& agent);

int64_t CountDevices(const v1::PodResources& resources);

// As in "3 nodes of at most 10; 12 Pods, 2 pending; n7: it is cordoned".
std::string NodeGroupPhrase(const NodeGroupLoad& load);

}  // namespace buildml

#endif  // COMMON_API_CLUSTERS_H_
