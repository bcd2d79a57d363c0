#include "common/api/clusters.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml {

std::string HostNameOf(const v1::Attempt& attempt) {
  const std::string& node = attempt.pod().node();
  return node.empty() ? attempt.agent() : absl::StrCat(attempt.agent(), "/", node);
}

std::vector<NodeGroupLoad> LoadsOfNodeGroups(const v1::Agent& agent) {
  std::vector<NodeGroupLoad> loads;
  const auto& groups = agent.host().cluster().groups();
  for (const v1::NodeGroupUse& use : agent.node_groups()) {
    const auto group = std::ranges::find(groups, use.name(), &v1::NodeGroup::name);
    if (group == groups.end()) continue;
    NodeGroupLoad load = {*group, use};
    load.all.set_millicpus(group->millicpus() * use.ready_nodes());
    load.all.set_memory_bytes(group->memory_bytes() * use.ready_nodes());
    for (const v1::Device& device : group->devices()) {
      (*load.all.mutable_devices())[device.resource()] += use.ready_nodes();
    }
    load.used.set_millicpus(std::max<int64_t>(load.all.millicpus() - use.free().millicpus(), 0));
    load.used.set_memory_bytes(
        std::max<int64_t>(load.all.memory_bytes() - use.free().memory_bytes(), 0));
    for (const auto& [resource, count] : load.all.devices()) {
      const auto free = use.free().devices().find(resource);
      (*load.used.mutable_devices())[resource] =
          count - (free == use.free().devices().end() ? 0 : free->second);
    }
    loads.push_back(std::move(load));
  }
  return loads;
}

int64_t CountDevices(const v1::PodResources& resources) {
  int64_t sum = 0;
  for (const auto& [resource, count] : resources.devices()) sum += count;
  return sum;
}

std::string NodeGroupPhrase(const NodeGroupLoad& load) {
  const v1::NodeGroupUse& use = load.use;
  std::string text = Count(use.nodes(), "node");
  if (load.group.max_nodes() > 0) absl::StrAppend(&text, " of at most ", load.group.max_nodes());
  if (use.pods() > 0) absl::StrAppend(&text, "; ", Count(use.pods(), "Pod"));
  if (use.pending_pods() > 0) absl::StrAppend(&text, ", ", use.pending_pods(), " pending");
  if (use.problems().empty()) return text;
  absl::StrAppend(&text, "; ", use.problems(0));
  if (const int others = use.nodes() - use.ready_nodes() - 1; others > 0) {
    absl::StrAppend(&text, ", and ", others, " more out of service");
  }
  return text;
}

}  // namespace buildml
