#include "agent/cluster/manifest/node_groups.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "agent/host/accelerators.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/wheel/cuda_version.h"

namespace buildml::agent {
namespace {

struct GroupMember {
  const std::string* name;
  const NodeFacts* facts;
};

// A group whose nodes are being gathered. One that nobody declared gets a `shape` from its first.
struct GroupDraft {
  DeclaredGroup shape;
  bool is_declared = false;
  std::vector<GroupMember> members;
};

std::string ArchOfNode(const NodeFacts& node) {
  return ParseArch(LabelOf(node.labels, kArchLabel)).value_or("");
}

// Whether the taint is one that MakePod tolerates for a job with one of `devices`.
bool GuardsDevices(const Taint& taint, const std::vector<DeviceSet>& devices) {
  return taint.effect == "NoSchedule" && std::ranges::any_of(devices, [&](const DeviceSet& set) {
           return taint.key == UsualResourceOf(set.device.kind());
         });
}

bool IsForAcceleratorJobs(const NodeFacts& node, const std::vector<DeviceSet>& devices) {
  return std::ranges::any_of(node.taints,
                             [&](const Taint& t) { return GuardsDevices(t, devices); });
}

// The group of a node that no declared group takes. Its name has a digest of all that sets it
// apart.
DeclaredGroup ShapeOfNode(const NodeFacts& node, const PodSettings& settings) {
  DeclaredGroup shape = {.arch = ArchOfNode(node)};
  Sha256 hash;
  for (const auto& [key, value] : node.labels) {
    if (key != kArchLabel && !DescribesDevices(key) &&
        std::ranges::count(settings.node_labels, key) == 0) {
      continue;
    }
    shape.selector[key] = value;
    hash.UpdateField(absl::StrCat(key, "=", value));
  }
  const std::vector<DeviceSet> devices = FindDevices(node.labels, node.capacity);
  for (const DeviceSet& set : devices) {
    hash.UpdateField(absl::StrCat(set.device.resource(), ":", set.count));
  }
  if (IsForAcceleratorJobs(node, devices)) hash.UpdateField("tainted");

  shape.name = shape.arch;
  if (!devices.empty()) {
    const v1::Device& first = devices.front().device;
    const std::string model =
        absl::AsciiStrToLower(first.model().empty() ? first.kind() : first.model());
    absl::StrAppend(&shape.name, "-", absl::StrReplaceAll(model, {{" ", "-"}}));
  }
  absl::StrAppend(&shape.name, "-", hash.Finish().substr(0, 8));
  return shape;
}

// Lowers `kept` to what `other` has too. What a node's labels do not say yet changes nothing.
void KeepWhatBothHave(const DeviceSet& other, bool& archs_differ, DeviceSet& kept) {
  const v1::Device& from = other.device;
  v1::Device& to = kept.device;
  kept.count = std::max(kept.count, other.count);
  to.set_kind(from.kind());
  to.set_resource(from.resource());
  to.set_slice(to.slice() || from.slice());
  if (to.model().empty()) to.set_model(from.model());
  archs_differ |= !to.arch().empty() && !from.arch().empty() && to.arch() != from.arch();
  if (to.arch().empty() || archs_differ) to.set_arch(archs_differ ? "" : from.arch());
  if (from.memory_bytes() > 0 &&
      (to.memory_bytes() == 0 || from.memory_bytes() < to.memory_bytes())) {
    to.set_memory_bytes(from.memory_bytes());
  }
  const auto driver = wheel::DottedVersion::Parse(from.driver_version());
  const auto kept_driver = wheel::DottedVersion::Parse(to.driver_version());
  if (driver && (!kept_driver || *driver < *kept_driver))
    to.set_driver_version(from.driver_version());
}

std::vector<DeviceSet> DevicesOfGroup(const GroupDraft& draft) {
  std::map<std::string, DeviceSet> sets;
  std::map<std::string, bool> archs_differ;
  const auto add = [&](const LabelMap& labels, const Amounts& capacity) {
    for (const DeviceSet& set : FindDevices(labels, capacity)) {
      const std::string& resource = set.device.resource();
      KeepWhatBothHave(set, archs_differ[resource], sets[resource]);
    }
  };
  for (const GroupMember& member : draft.members) add(member.facts->labels, member.facts->capacity);
  for (const DeviceSet& declared : draft.shape.devices) {
    const std::string& resource = declared.device.resource();
    // A node that is yet to come will have the selector's labels.
    if (!sets.contains(resource)) add(draft.shape.selector, {{resource, 1}});
    DeviceSet& set = sets[resource];
    set.device.MergeFrom(declared.device);
    set.count = declared.count;
  }
  std::vector<DeviceSet> devices;
  devices.reserve(sets.size());
  for (auto& [resource, set] : sets) devices.push_back(std::move(set));
  return devices;
}

std::string WhyNodeTakesNoPod(const NodeFacts& node, const std::vector<DeviceSet>& devices) {
  if (!node.problem.empty()) return node.problem;
  for (const Taint& taint : node.taints) {
    if (GuardsDevices(taint, devices)) continue;
    return absl::StrCat("the Pod template does not tolerate its taint ", Shorten(taint.ToString()));
  }
  if (IsInMultiHostSlice(node.labels, node.capacity)) {
    return "its TPUs are part of a slice of several nodes, which one Pod cannot use";
  }
  return "";
}

v1::Node DescribeNode(const GroupMember& member, const std::vector<DeviceSet>& devices,
                      const Amounts& taken) {
  const Amounts& allocatable = member.facts->allocatable;
  const auto left = [&](const std::string& resource, int64_t most = kLargestAmount) {
    return std::clamp<int64_t>(AmountOf(allocatable, resource) - AmountOf(taken, resource), 0,
                               most);
  };
  v1::Node node;
  node.set_name(*member.name);
  node.set_problem(WhyNodeTakesNoPod(*member.facts, devices));
  v1::PodResources& room = *node.mutable_room();
  room.set_millicpus(left(kCpuResource));
  room.set_memory_bytes(left(kMemoryResource));
  room.set_disk_bytes(left(kDiskResource));
  for (const DeviceSet& set : devices) {
    const std::string& resource = set.device.resource();
    (*room.mutable_devices())[resource] = static_cast<int32_t>(left(resource, set.count));
  }
  if (allocatable.contains(kPodsResource)) {
    node.set_pods(static_cast<int32_t>(left(kPodsResource, INT32_MAX)));
  }
  return node;
}

v1::NodeGroup DescribeGroup(const GroupDraft& draft, const PodSettings& settings,
                            const std::map<std::string, Amounts>& used_by_node) {
  const DeclaredGroup& shape = draft.shape;
  const std::vector<DeviceSet> devices = DevicesOfGroup(draft);
  v1::NodeGroup group;
  group.set_name(shape.name);
  group.set_arch(shape.arch);
  group.set_max_nodes(shape.max_nodes);
  group.set_accelerator_jobs_only(shape.accelerator_jobs_only);
  for (const std::string& key : settings.node_labels) {
    if (shape.selector.contains(key)) (*group.mutable_labels())[key] = shape.selector.at(key);
  }
  for (const auto& [key, value] : shape.labels) (*group.mutable_labels())[key] = value;
  for (const DeviceSet& set : devices) {
    if (set.device.kind() == kTpu) group.set_all_devices_at_once(true);
    for (int64_t number = 0; number < set.count; ++number) {
      v1::Device& device = *group.add_devices();
      device = set.device;
      device.set_id(absl::StrCat(set.device.resource(), "-", number));
    }
  }

  Amounts size;
  for (const GroupMember& member : draft.members) {
    RaiseAmounts(member.facts->allocatable, size);
    if (IsForAcceleratorJobs(*member.facts, devices)) group.set_accelerator_jobs_only(true);
    Amounts taken = settings.reserved;
    if (const auto used = used_by_node.find(*member.name); used != used_by_node.end()) {
      AddAmounts(used->second, taken);
    }
    *group.add_nodes() = DescribeNode(member, devices, taken);
  }
  for (const auto& [resource, amount] : shape.size) size[resource] = amount;
  const auto for_pods = [&](const char* resource) {
    return std::max<int64_t>(AmountOf(size, resource) - AmountOf(settings.reserved, resource), 0);
  };
  group.set_millicpus(for_pods(kCpuResource));
  group.set_memory_bytes(for_pods(kMemoryResource));
  group.set_disk_bytes(for_pods(kDiskResource));
  return group;
}

std::map<std::string, GroupDraft> DraftGroups(const PodSettings& settings,
                                              const ClusterFacts& facts) {
  std::map<std::string, GroupDraft> drafts;
  for (const DeclaredGroup& group : settings.node_groups) {
    drafts[group.name] = {.shape = group, .is_declared = true};
  }
  for (const auto& [name, facts_of_node] : facts.nodes) {
    const NodeFacts& node = facts_of_node;
    if (!node.is_selected) continue;
    const auto declared = std::ranges::find_if(settings.node_groups, [&node](const auto& group) {
      return HasAllLabels(node.labels, group.selector) && group.arch == ArchOfNode(node);
    });
    if (declared != settings.node_groups.end()) {
      drafts[declared->name].members.push_back({&name, &node});
      continue;
    }
    DeclaredGroup shape = ShapeOfNode(node, settings);
    GroupDraft& draft = drafts[shape.name];
    if (draft.members.empty() && !draft.is_declared) draft.shape = std::move(shape);
    draft.members.push_back({&name, &node});
  }
  return drafts;
}

// Keeps the group's Pods off the nodes that match its selector and yet are in a declared group that
// comes first. That can be said only where one more label tells them apart.
void BarEarlierGroups(const PodSettings& settings, const DeclaredGroup& own, GroupTarget& target) {
  for (const DeclaredGroup& earlier : settings.node_groups) {
    if (earlier.name == own.name) return;
    LabelMap more;
    std::ranges::set_difference(earlier.selector, target.selector, std::inserter(more, more.end()));
    if (earlier.arch != own.arch || more.size() != 1) continue;
    const auto& [key, value] = *more.begin();
    if (!target.selector.contains(key)) target.barred_values[key].push_back(value);
  }
}

}  // namespace

std::vector<GroupOfNodes> GroupNodes(const PodSettings& settings, const ClusterFacts& facts) {
  std::map<std::string, Amounts> used_by_node;
  for (const auto& [name, pod] : facts.other_pods) {
    if (pod.has_ended || pod.node.empty()) continue;
    AddAmounts(pod.requests, used_by_node[pod.node]);
    ++used_by_node[pod.node][kPodsResource];
  }
  std::set<std::string> device_labels;
  for (const auto& [name, node] : facts.nodes) {
    for (const auto& [key, value] : node.labels) {
      if (DescribesDevices(key)) device_labels.insert(key);
    }
  }

  std::vector<GroupOfNodes> groups;
  for (const auto& [name, draft] : DraftGroups(settings, facts)) {
    GroupTarget target = {.selector = draft.shape.selector};
    target.selector[kOsLabel] = "linux";
    target.selector[kArchLabel] = draft.shape.arch == "x86_64" ? "amd64" : "arm64";
    for (const std::string& key : device_labels) {
      if (!draft.is_declared && !target.selector.contains(key)) target.absent_labels.push_back(key);
    }
    BarEarlierGroups(settings, draft.shape, target);
    groups.push_back({DescribeGroup(draft, settings, used_by_node), std::move(target)});
  }
  return groups;
}

}  // namespace buildml::agent
