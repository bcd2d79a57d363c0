// The part of Cluster that keeps its groups and nodes as the controller describes them.

#include "server/scheduler/cluster.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "server/scheduler/cluster_limits.h"
#include "server/scheduler/pod_fit.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kDefaultPendingTimeout = absl::Minutes(15);
constexpr int kMostListedProblems = 20;

// What a node would have free with none of the controller's Pods, for the grant of the first.
FreeResources RoomOfIdleNode(const Agent& node) {
  FreeResources room = FreeResources::Of(node.host());
  if (node.node->is_future) return room;
  const v1::Node& listed = node.node->listed;
  room.free.millicpus =
      std::min(room.free.millicpus, listed.room().millicpus() - room.overhead.millicpus);
  room.free.memory =
      std::min(room.free.memory, Bytes(listed.room().memory_bytes()) - room.overhead.memory);
  room.disk = std::min(room.disk, Bytes(listed.room().disk_bytes()) - room.disk_overhead);
  if (listed.has_pods()) room.pods = listed.pods();
  std::map<absl::string_view, int> kept;
  std::erase_if(room.devices, [&](const v1::Device* device) {
    const auto has = listed.room().devices().find(device->resource());
    return has == listed.room().devices().end() || ++kept[device->resource()] > has->second;
  });
  return room;
}

void AddFreeRoom(const FreeResources& room, v1::PodResources& sum) {
  sum.set_millicpus(sum.millicpus() +
                    std::max<int64_t>(room.free.millicpus + room.overhead.millicpus, 0));
  sum.set_memory_bytes(sum.memory_bytes() +
                       std::max(room.free.memory + room.overhead.memory, Bytes()).count());
  sum.set_disk_bytes(sum.disk_bytes() + std::max(room.disk + room.disk_overhead, Bytes()).count());
  for (const v1::Device* device : room.devices) ++(*sum.mutable_devices())[device->resource()];
}

}  // namespace

const Agent* ClusterGroup::Sample() const {
  for (const std::vector<Agent*>* some : {&nodes, &future_nodes}) {
    const auto found = absl::c_find_if(*some, [](const Agent* node) { return node->InService(); });
    if (found != some->end()) return *found;
  }
  if (!nodes.empty()) return nodes.front();
  return future_nodes.empty() ? nullptr : future_nodes.front();
}

absl::Duration Cluster::pending_timeout() const {
  const int seconds = settings().pending_timeout_seconds();
  return seconds > 0 ? absl::Seconds(seconds) : kDefaultPendingTimeout;
}

Agent* Cluster::FindNode(const std::string& name) {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? nullptr : &found->second;
}

void Cluster::Update() {
  for (const auto& [id, pod] : pods_) Tally(id, pod, -1);
  UpdateNodes();
  quota_ = PodQuota(settings());
  // Bound Pods are seated first, since the others must make do with what those leave.
  for (auto& [id, pod] : pods_) {
    quota_.Take(pod.grant);
    if (pod.is_bound()) Seat(id, pod, FindNode(pod.node));
  }
  for (auto& [id, pod] : pods_) {
    if (!pod.is_bound()) Seat(id, pod, nullptr);
  }
  for (auto& [id, pod] : pods_) {
    if (!pod.is_bound()) Seat(id, pod, FindSeat(pod));
    Tally(id, pod, 1);
  }
}

void Cluster::UpdateNodes() {
  // Lends out the groups for a moment, so that no shape has to copy every node.
  v1::Host& host = *controller_.record.mutable_host();
  google::protobuf::RepeatedPtrField<v1::NodeGroup> listed;
  listed.Swap(host.mutable_cluster()->mutable_groups());
  Nodes old = std::exchange(nodes_, {});
  int future_left = kMostFutureNodes;
  std::set<std::string> names;
  for (const v1::NodeGroup& group : listed) {
    UpdateGroup(group, host, future_left, old);
    names.insert(group.name());
  }
  listed.Swap(host.mutable_cluster()->mutable_groups());

  for (auto& [name, gone] : old) {
    for (const auto& [id, allocation] : gone.allocations) pods_.at(id).seat = nullptr;
    suspended_.erase(name);
    hooks_.remove(gone);
  }
  std::erase_if(groups_, [&names](const auto& entry) { return !names.contains(entry.first); });
  for (auto& [name, node] : nodes_) hooks_.refresh(node);
}

void Cluster::UpdateGroup(const v1::NodeGroup& listed, const v1::Host& common, int& future_left,
                          Nodes& old) {
  ClusterGroup& group = groups_[listed.name()];
  group.name = listed.name();
  group.max_nodes = listed.max_nodes();
  if (v1::Host shape = ShapeOf(common, listed);
      !google::protobuf::util::MessageDifferencer::Equals(shape, group.shape)) {
    group.shape = std::move(shape);
    group.serial = hooks_.new_serial();
  }
  group.nodes.clear();
  for (const v1::Node& node : listed.nodes()) {
    group.nodes.push_back(&KeepNode(node.name(), group, old));
    group.nodes.back()->node->listed = node;
  }
  // Each pending Pod needs one new node at most.
  const int future = std::min({std::max(listed.max_nodes(), 0) - listed.nodes_size(),
                               settings().max_pending_pods(), future_left});
  group.future_nodes.clear();
  for (int number = 0; number < future; ++number, --future_left) {
    group.future_nodes.push_back(&KeepNode(absl::StrCat(group.name, "\n", number), group, old));
    group.future_nodes.back()->node->is_future = true;
  }
}

// Moves a node over from `old`, which keeps its address, or makes it.
Agent& Cluster::KeepNode(const std::string& key, ClusterGroup& group, Nodes& old) {
  if (auto kept = old.extract(key)) nodes_.insert(std::move(kept));
  Agent& node = nodes_[key];
  if (!node.node) {
    node.record.set_name(absl::StrCat(controller_.name(), "/", key));
    node.node.emplace();
  }
  node.node->cluster = this;
  node.node->controller = &controller_;
  node.node->group = &group;
  node.node->shape = &group.shape;
  node.online = controller_.online;
  return node;
}

void Cluster::Dissolve() {
  for (auto& [name, node] : nodes_) hooks_.remove(node);
}

void Cluster::NoteSuspension(const Agent& node) {
  if (node.record.suspension().empty()) {
    suspended_.erase(node.node->listed.name());
  } else {
    suspended_.insert(node.node->listed.name());
  }
}

void Cluster::Describe(v1::Agent& out) const {
  v1::Host& host = *out.mutable_host();
  std::map<std::string, v1::NodeGroupUse> uses;
  std::set<std::string> archs;
  int64_t millicpus = 0;
  int64_t memory = 0;
  int64_t disk = 0;
  for (v1::NodeGroup& listed : *host.mutable_cluster()->mutable_groups()) {
    listed.clear_nodes();
    archs.insert(listed.arch());
    v1::NodeGroupUse& use = uses[listed.name()];
    use.set_name(listed.name());
    for (const Agent* node : groups_.at(listed.name()).nodes) {
      millicpus += listed.millicpus();
      memory += listed.memory_bytes();
      disk += listed.disk_bytes();
      use.set_nodes(use.nodes() + 1);
      const std::string& problem = node->record.suspension().empty() ? node->node->listed.problem()
                                                                     : node->record.suspension();
      if (problem.empty()) {
        use.set_ready_nodes(use.ready_nodes() + 1);
        AddFreeRoom(node->available, *use.mutable_free());
      } else if (use.problems_size() < kMostListedProblems) {
        use.add_problems(absl::StrCat(node->node->listed.name(), ": ", problem));
      }
    }
  }
  host.set_arch(archs.size() == 1 ? *archs.begin() : "");
  host.set_millicpus(millicpus);
  host.set_memory_bytes(memory);
  host.set_disk_bytes(disk);
  for (const auto& [id, pod] : pods_) {
    const auto use =
        uses.find(pod.seat == nullptr ? pod.grant.pod().group() : pod.seat->node->group->name);
    if (use == uses.end()) continue;
    use->second.set_pods(use->second.pods() + 1);
    if (pod.is_pending()) use->second.set_pending_pods(use->second.pending_pods() + 1);
  }
  for (auto& [name, use] : uses) *out.add_node_groups() = std::move(use);
}

FreeResources CountRoomOnNode(Agent& node) {
  FreeResources available = RoomOfIdleNode(node);
  for (auto& [id, allocation] : node.allocations) {
    v1::Grant& grant = allocation.grant;
    const auto is_wanted = [&grant](const v1::Device* device) {
      return device->resource() == grant.pod().device_resource();
    };
    auto next = available.devices.begin();
    for (std::string& device_id : *grant.mutable_device_ids()) {
      next = std::find_if(next, available.devices.end(), is_wanted);
      device_id = next == available.devices.end() ? "" : (*next++)->id();
    }
    available.Take(grant);
  }
  return available;
}

}  // namespace buildml::server
