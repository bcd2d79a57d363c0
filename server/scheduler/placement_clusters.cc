// The part of Placer for the nodes of clusters: quotas, Pods that wait, and growth.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/scheduler/host_faults.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/retry_hosts.h"

namespace buildml::server {
namespace {

// As PodGrant.avoided_nodes says.
constexpr int kMostAvoidedNodes = 32;

// The grant that the execution would have on an idle node of the same group as `node`.
std::optional<v1::Grant> GrantOnIdleNode(const Execution& execution, const Agent& node) {
  return TryGrant(execution.sized_request(), node.host(), FreeResources::Of(node.host()));
}

std::string DescribeGrowth(const ClusterGroup& group, const Cluster& cluster) {
  if (group.max_nodes <= 0) return "";
  if (std::ssize(group.nodes) >= group.max_nodes) {
    return absl::StrCat("; it has its max_nodes of ", group.max_nodes);
  }
  if (cluster.MayAddPending(group)) return "; its new nodes are all spoken for";
  if (cluster.pending() < cluster.settings().max_pending_pods()) {
    return "; a Pod has waited in vain for a new node, so it gets only half of max_pending_pods";
  }
  return absl::StrCat("; it may grow, but the cluster has ",
                      Count(cluster.pending(), "pending Pod"), " and its max_pending_pods is ",
                      cluster.settings().max_pending_pods());
}

}  // namespace

// Reduces `available`, on a node, to what the quota and the hold on it leave for the execution.
void Placer::LimitByQuota(const Execution& execution, const Agent& node, const Forecast& forecast,
                          FreeResources& available) const {
  node.node->cluster->quota().Limit(available);
  const auto hold = quota_holds_.find(node.node->cluster);
  if (hold == quota_holds_.end() || claims_.contains(&execution)) return;
  const bool ends_before = settings_.policies.backfill && forecast.learned &&
                           now_ + forecast.time <= hold->second.slot.start;
  if (!ends_before) hold->second.slot.spare.Limit(available);
}

bool Placer::ClusterAdmits(const Execution& execution, const Agent& node) const {
  if (node.node->cluster->IsHeldUp()) return false;
  FreeResources available = FreeResources::Of(node.host());
  LimitByQuota(execution, node, Forecast::Of(execution, node), available);
  return TryGrant(execution.sized_request(), node.host(), available).has_value();
}

bool Placer::MayGrow(const Execution& execution, const NeedQueue& need_queue,
                     const Agent& future_node) const {
  // A claimant's room is being made, and nobody wants a GPU node started for a job without GPUs.
  const ClusterNode& place = *future_node.node;
  return place.cluster->MayAddPending(*place.group) && !claims_.contains(&execution) &&
         !(need_queue.has_plain_host && IsCpuJobOnGpuHost(execution, future_node));
}

bool Placer::SearchNodes(const Execution& execution, const NeedQueue& need_queue,
                         const Cohort& cohort, absl::FunctionRef<void(Agent&)> consider) {
  const Agent& sample = cohort.sample();
  const ClusterNode& place = *sample.node;
  if (place.is_future && !MayGrow(execution, need_queue, sample)) return false;
  if (!ClusterAdmits(execution, sample)) return false;
  if (!unreserved_.empty()) {
    ReserveHosts();
    if (!ClusterAdmits(execution, sample)) return false;
  }
  if (place.is_future || place.group->unschedulable.empty()) return true;
  const ClusterPod* const crowding = place.group->CrowdingFor(*GrantOnIdleNode(execution, sample));
  if (crowding == nullptr) return true;
  for (const std::string& name : crowding->grant.pod().avoided_nodes()) {
    Agent* const node = place.cluster->FindNode(name);
    if (node != nullptr && node->index_slot.cohort == &cohort) consider(*node);
  }
  return place.cluster->MayAddPending(*place.group, place.group->starting);
}

// Notes in a placement on a node how its Pod should fare. False if it is not to be made.
bool Placer::JudgePod(const Execution& execution, Placement& placement) const {
  const ClusterNode& place = *placement.agent->node;
  placement.will_wait =
      place.is_future || place.group->IsCrowded(placement.grant, *placement.agent);
  placement.is_paced = !place.is_future && place.group->starting >= place.group->window &&
                       !claims_.contains(&execution);
  // Those that are starting in a crowded group are likely to be pending too.
  return !placement.will_wait ||
         place.cluster->MayAddPending(*place.group, place.is_future ? 0 : place.group->starting);
}

// Keeps the quota for an execution that lacks it, unless an earlier one has a hold on it.
void Placer::HoldQuota(const Execution& execution, const Agent& node, const v1::Grant& grant) {
  const Cluster& cluster = *node.node->cluster;
  if (cluster.quota().Has(grant) || quota_holds_.contains(&cluster)) return;
  if (std::optional<Cluster::QuotaSlot> slot = cluster.QuotaSlotFor(grant, now_)) {
    quota_holds_.emplace(&cluster, QuotaHold{&execution, *std::move(slot)});
  }
}

// Completes the grant of a placement on a node, and takes it from the hold on the quota.
void Placer::ChargePod(const Execution& execution, Placement& placement) {
  const Agent& chosen = *placement.agent;
  Cluster& cluster = *chosen.node->cluster;
  if (const auto hold = quota_holds_.find(&cluster); hold != quota_holds_.end()) {
    Cluster::QuotaSlot& slot = hold->second.slot;
    if (!placement.forecast.learned || now_ + placement.forecast.time > slot.start) {
      slot.spare.Take(placement.grant);
    }
  }
  v1::PodGrant& pod = *placement.grant.mutable_pod();
  pod.set_preferred_node(chosen.node->listed.name());
  const auto avoid = [&](const Agent* node) {
    if (node == nullptr || node == &chosen || !node->node || node->node->is_future ||
        node->node->group != chosen.node->group || pod.avoided_nodes_size() == kMostAvoidedNodes ||
        absl::c_linear_search(pod.avoided_nodes(), node->node->listed.name())) {
      return;
    }
    pod.add_avoided_nodes(node->node->listed.name());
  };
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    const Agent* const node = fleet_.FindHost(HostNameOf(attempt));
    if (node != nullptr && AvoidedUntil(execution, *node) > now_) avoid(node);
  }
  // Kubernetes likes the emptiest node, which is the one that is draining for a larger job.
  std::map<absl::string_view, const Agent*> reserved;
  for (const auto& [agent, reservations] : reservations_) {
    if (ReservationAgainst(execution, *agent) != nullptr) reserved[agent->name()] = agent;
  }
  for (const auto& [name, agent] : reserved) avoid(agent);
  for (const std::string& name : cluster.suspended()) avoid(cluster.FindNode(name));
}

std::string Placer::WhyNotInGroup(const Execution& execution, const NeedQueue& need_queue,
                                  const Agent& sample) const {
  const Cluster& cluster = *sample.node->cluster;
  const ClusterGroup& group = *sample.node->group;
  const std::optional<v1::Grant> grant = GrantOnIdleNode(execution, sample);
  if (!grant || !absl::c_linear_search(need_queue.cohorts, sample.index_slot.cohort) ||
      AvoidsRefusingHost(execution, sample, need_queue)) {
    return WhyNot(execution, need_queue, sample);
  }
  if (cluster.IsHeldUp()) {
    return absl::StrCat("the cluster has ", Count(cluster.pending(), "pending Pod"),
                        ", and gets no more until it has made or admitted those");
  }
  if (!ClusterAdmits(execution, sample)) {
    const auto hold = quota_holds_.find(&cluster);
    if (!cluster.quota().Has(*grant) || hold == quota_holds_.end()) {
      return cluster.quota().Shortfall(*grant);
    }
    return "what is left of the cluster's quota is held for " +
           NameFor(execution, *hold->second.execution, true);
  }

  std::string growth = DescribeGrowth(group, cluster);
  if (!group.future_nodes.empty() && need_queue.has_plain_host &&
      IsCpuJobOnGpuHost(execution, sample)) {
    growth = "; it grows only for jobs that use its accelerators";
  }
  // A node with room, or else the one that the job has reserved, or else the emptiest.
  const Agent* const awaited = ReservationOf(execution).first;
  const auto rank = [&](const Agent& node) {
    return std::tuple(Grant(execution, need_queue, node, node.available).has_value(),
                      &node == awaited, node.available.devices.size(),
                      node.available.free.millicpus);
  };
  const Agent* best = nullptr;
  int ready = 0;
  for (const Agent* node : group.nodes) {
    if (!node->InService()) continue;
    ++ready;
    if (best == nullptr || rank(*node) > rank(*best)) best = node;
  }
  if (best == nullptr) return "it has no node in service" + growth;
  if (!Grant(execution, need_queue, *best, best->available)) {
    return absl::StrCat(ready == 1 ? "its one node has no room"
                                   : absl::StrCat("none of its ", ready, " nodes has room"),
                        " (", best->node->listed.name(), ": ", WhyNot(execution, need_queue, *best),
                        ")", growth);
  }
  if (group.IsCrowded(*grant, *best)) {
    return "its nodes seem free, but Kubernetes finds none for a Pod of this size; other "
           "namespaces may have filled them" +
           growth;
  }
  if (group.starting >= group.window) {
    return absl::StrCat("it has room, once Kubernetes has found nodes for the ",
                        Count(group.starting, "Pod"), " before this job's");
  }
  return absl::StrCat(best->node->listed.name(), ": ", WhyNot(execution, need_queue, *best));
}

}  // namespace buildml::server
