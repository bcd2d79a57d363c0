// A node's accelerators, from its resources and from the labels that their vendors give it.

#ifndef AGENT_CLUSTER_MANIFEST_NODE_DEVICES_H_
#define AGENT_CLUSTER_MANIFEST_NODE_DEVICES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "agent/cluster/manifest/amounts.h"
#include "agent/cluster/manifest/selectors.h"
#include "buildml/v1/host.pb.h"

namespace buildml::agent {

inline constexpr int kMostDevicesOfResource = 1024;

// A node's devices that are one resource to Kubernetes.
struct DeviceSet {
  // Without an id.
  v1::Device device;
  int64_t count = 0;
};

// "cuda", "rocm" or "tpu" for the resource of an accelerator. Empty for any other.
std::string KindOfResource(const std::string& resource);
// The usual resource of a kind, such as "nvidia.com/gpu", which is also the key of its nodes' usual
// taint. Empty for an unknown kind.
std::string UsualResourceOf(const std::string& kind);

// Whether FindDevices reads the label.
bool DescribesDevices(const std::string& label);

// In the order of their resources.
std::vector<DeviceSet> FindDevices(const LabelMap& labels, const Amounts& capacity);

// Whether the node has TPUs that work only together with those of other nodes.
bool IsInMultiHostSlice(const LabelMap& labels, const Amounts& capacity);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_NODE_DEVICES_H_
