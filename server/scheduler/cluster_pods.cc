// The part of Cluster that follows its Pods: which node each takes room on, and which wait.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "server/scheduler/cluster.h"

namespace buildml::server {
namespace {

bool PodAvoids(const ClusterPod& pod, const Agent& node) {
  return absl::c_linear_search(pod.grant.pod().avoided_nodes(), node.node->listed.name());
}

bool CanSeat(const Agent& node, const ClusterPod& pod) {
  const v1::Grant& grant = pod.grant;
  const FreeResources& room = node.available;
  const auto is_wanted = [&grant](const v1::Device* device) {
    return device->resource() == grant.pod().device_resource();
  };
  return grant.millicpus() <= room.free.millicpus && room.HasPlaceForPod() &&
         Bytes(grant.memory_bytes()) <= std::max(room.free.memory, Bytes()) &&
         Bytes(grant.disk_bytes()) <= std::max(room.disk, Bytes()) &&
         grant.device_ids_size() <= absl::c_count_if(room.devices, is_wanted) &&
         node.node->group->name == grant.pod().group() && node.node->listed.problem().empty() &&
         !PodAvoids(pod, node);
}

bool IsOverbooked(const Agent& node) {
  const FreeResources& room = node.available;
  const auto lacks_device = [](const auto& entry) {
    return absl::c_linear_search(entry.second.grant.device_ids(), "");
  };
  return room.free.millicpus + room.overhead.millicpus < 0 ||
         room.free.memory + room.overhead.memory < Bytes() || room.pods < 0 ||
         absl::c_any_of(node.allocations, lacks_device);
}

}  // namespace

bool ClusterPod::AsksNoMoreThan(const v1::Grant& other) const {
  return grant.millicpus() <= other.millicpus() && grant.memory_bytes() <= other.memory_bytes() &&
         grant.disk_bytes() <= other.disk_bytes() &&
         grant.device_ids_size() <= other.device_ids_size() &&
         (grant.device_ids().empty() ||
          grant.pod().device_resource() == other.pod().device_resource());
}

bool ClusterPod::RulesOut(const ClusterPod& other) const {
  const auto is_avoided_too = [&other](const std::string& name) {
    return absl::c_linear_search(other.grant.pod().avoided_nodes(), name);
  };
  return is_unschedulable() && grant.pod().group() == other.grant.pod().group() &&
         AsksNoMoreThan(other.grant) && absl::c_all_of(grant.pod().avoided_nodes(), is_avoided_too);
}

void ClusterGroup::AgeWindow(absl::Time now) {
  if (now >= window_since && now < window_since + kWindowLife) return;
  window_since = now;
  window = std::min(window, kFirstWindow);
}

const ClusterPod* ClusterGroup::CrowdingFor(const v1::Grant& grant) const {
  for (const auto& [id, pod] : unschedulable) {
    if (pod->AsksNoMoreThan(grant)) return pod;
  }
  return nullptr;
}

bool ClusterGroup::IsCrowded(const v1::Grant& grant, const Agent& node) const {
  return absl::c_any_of(unschedulable, [&](const auto& entry) {
    return entry.second->AsksNoMoreThan(grant) && !PodAvoids(*entry.second, node);
  });
}

bool Cluster::MayAddPending(const ClusterGroup& group, int expected) const {
  const int most = settings().max_pending_pods();
  if (pending_ + expected >= most) return false;
  if (!group.is_stalled) return true;
  int stalled = expected;
  for (const auto& [name, each] : groups_) stalled += each.is_stalled ? each.pending : 0;
  return stalled < std::max(most / 2, 1);
}

std::optional<Cluster::QuotaSlot> Cluster::QuotaSlotFor(const v1::Grant& grant,
                                                        absl::Time now) const {
  QuotaSlot slot = {now, quota_};
  for (auto ending = endings_.begin(); !slot.spare.Has(grant); ++ending) {
    if (ending == endings_.end()) return std::nullopt;
    slot.start = std::max(now, ending->first.first);
    slot.spare.Give(ending->second->grant);
  }
  slot.spare.Take(grant);
  return slot;
}

void Cluster::PutPod(const std::string& attempt_id) {
  const Allocation& allocation = controller_.allocations.at(attempt_id);
  const auto [entry, is_new] = pods_.try_emplace(attempt_id);
  ClusterPod& pod = entry->second;
  if (!is_new) {
    Tally(attempt_id, pod, -1);
    quota_.Give(pod.grant);
    endings_.erase({pod.expected_end, attempt_id});
    Seat(attempt_id, pod, nullptr);
  }
  pod.grant = allocation.grant;
  pod.expected_end = allocation.expected_end;
  quota_.Take(pod.grant);
  endings_[{pod.expected_end, attempt_id}] = &pod;
  Seat(attempt_id, pod, pod.is_bound() ? FindNode(pod.node) : FindSeat(pod));
  Tally(attempt_id, pod, 1);
}

void Cluster::RemovePod(const std::string& attempt_id) {
  ClusterPod& pod = pods_.at(attempt_id);
  Agent* const seat = pod.seat;
  Tally(attempt_id, pod, -1);
  Seat(attempt_id, pod, nullptr);
  quota_.Give(pod.grant);
  endings_.erase({pod.expected_end, attempt_id});
  pods_.erase(attempt_id);
  if (seat != nullptr) OfferRoom(*seat);
}

void Cluster::SetPodStatus(const std::string& attempt_id, const v1::PodStatus& status) {
  ClusterPod& pod = pods_.at(attempt_id);
  if (pod.node == status.node() && pod.wait == status.wait()) return;
  Tally(attempt_id, pod, -1);
  const bool was_starting = pod.is_starting();
  const bool has_moved = std::exchange(pod.node, status.node()) != status.node();
  pod.wait = status.wait();
  if (has_moved) pod.waiting_since = absl::InfiniteFuture();
  if (ClusterGroup* const group = GroupOf(pod)) {
    if (has_moved && pod.is_bound()) {
      group->window = std::min(group->window + 1, ClusterGroup::kLargestWindow);
      group->is_stalled = false;
    } else if (was_starting && pod.is_pending()) {
      group->window = 1;
    }
  }
  Agent* const before = pod.seat;
  if (has_moved && pod.is_bound()) Seat(attempt_id, pod, FindNode(pod.node));
  Tally(attempt_id, pod, 1);
  if (has_moved && pod.seat != nullptr) MakeRoom(*pod.seat);
  if (before != nullptr && before != pod.seat) OfferRoom(*before);
}

absl::Duration Cluster::NoteWaiting(const std::string& attempt_id, absl::Time now) {
  absl::Time& since = pods_.at(attempt_id).waiting_since;
  since = std::min(since, now);
  return now - since;
}

void Cluster::MarkSlow(const std::string& attempt_id) {
  ClusterPod& pod = pods_.at(attempt_id);
  Tally(attempt_id, pod, -1);
  if (ClusterGroup* const group = GroupOf(pod); group != nullptr && pod.is_starting()) {
    group->window = 1;
  }
  pod.is_slow = true;
  Tally(attempt_id, pod, 1);
}

void Cluster::NoteTimeout(const std::string& attempt_id) {
  const ClusterPod& pod = pods_.at(attempt_id);
  ClusterGroup* const group = GroupOf(pod);
  if (group != nullptr && pod.wait == v1::POD_WAIT_NODE) group->is_stalled = true;
}

ClusterGroup* Cluster::GroupOf(const ClusterPod& pod) {
  const auto found = groups_.find(pod.grant.pod().group());
  return found == groups_.end() ? nullptr : &found->second;
}

void Cluster::Tally(const std::string& attempt_id, const ClusterPod& pod, int sign) {
  if (pod.is_bound() && pod.wait != v1::POD_WAIT_CONTAINERS) return;
  if (sign > 0) {
    waiting_.insert(attempt_id);
  } else {
    waiting_.erase(attempt_id);
  }
  if (pod.is_pending()) pending_ += sign;
  if (pod.is_held()) held_ += sign;
  ClusterGroup* const group = GroupOf(pod);
  if (group == nullptr) return;
  if (pod.is_starting()) group->starting += sign;
  if (pod.is_pending()) group->pending += sign;
  if (sign < 0) {
    group->unschedulable.erase(attempt_id);
  } else if (pod.is_unschedulable()) {
    group->unschedulable[attempt_id] = &pod;
  }
}

// Moves the copy of the Pod's allocation to `node`, which may be null.
void Cluster::Seat(const std::string& attempt_id, ClusterPod& pod, Agent* node) {
  if (pod.seat == node) return;
  if (Agent* const old = std::exchange(pod.seat, node)) {
    old->allocations.erase(attempt_id);
    hooks_.recount(*old);
  }
  if (node == nullptr) return;
  node->allocations[attempt_id] = controller_.allocations.at(attempt_id);
  node->NoteDeviceShare(pod.grant);
  hooks_.recount(*node);
}

// Gives a Pod that has no node the seat `node` or, if that is null, the best that there is.
void Cluster::Reseat(const std::string& attempt_id, Agent* node) {
  ClusterPod& pod = pods_.at(attempt_id);
  Tally(attempt_id, pod, -1);
  Seat(attempt_id, pod, nullptr);
  Seat(attempt_id, pod, node != nullptr ? node : FindSeat(pod));
  Tally(attempt_id, pod, 1);
}

// The node that Kubernetes is likely to bind the Pod to. The Pod must have no seat.
Agent* Cluster::FindSeat(const ClusterPod& pod) {
  Agent* const preferred = FindNode(pod.grant.pod().preferred_node());
  if (preferred != nullptr && CanSeat(*preferred, pod)) return preferred;
  const ClusterGroup* const group = GroupOf(pod);
  if (group == nullptr) return nullptr;
  const auto first_in = [&](const std::vector<Agent*>& nodes, bool even_if_crowded) -> Agent* {
    const auto found = absl::c_find_if(nodes, [&](const Agent* node) {
      return CanSeat(*node, pod) && (even_if_crowded || !group->IsCrowded(pod.grant, *node));
    });
    return found == nodes.end() ? nullptr : *found;
  };
  // A Pod that was sent to wait for a new node passes over those that only seem to have room.
  Agent* const node = first_in(group->nodes, preferred != nullptr);
  return node != nullptr ? node : first_in(group->future_nodes, true);
}

// Gives the room that has come free on a node to the Pods that wait for some, as Kubernetes will.
void Cluster::OfferRoom(Agent& node) {
  if (node.node->is_future) return;
  std::vector<std::string> roomless;
  for (const std::string& id : waiting_) {
    const ClusterPod& pod = pods_.at(id);
    if (!pod.is_bound() && (pod.seat == nullptr || pod.seat->node->is_future)) {
      roomless.push_back(id);
    }
  }
  for (const std::string& id : roomless) {
    if (CanSeat(node, pods_.at(id))) Reseat(id, &node);
  }
}

// Finds other seats for the Pods whose room on a node Kubernetes has given to another.
void Cluster::MakeRoom(Agent& node) {
  std::vector<std::string> unbound;
  for (const auto& [id, allocation] : node.allocations) {
    if (!pods_.at(id).is_bound()) unbound.push_back(id);
  }
  for (const std::string& id : unbound) {
    if (IsOverbooked(node)) Reseat(id, nullptr);
  }
}

}  // namespace buildml::server
