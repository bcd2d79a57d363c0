// The part of Fleet for clusters and their nodes.

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "server/scheduler/fleet.h"

namespace buildml::server {
namespace {

// The most images that a node is remembered to hold. Its kubelet deletes old ones unannounced.
constexpr size_t kMostImagesOfNode = 16;

}  // namespace

Agent* Fleet::FindHost(const std::string& name) {
  const size_t slash = name.find('/');
  if (slash == std::string::npos) return Find(name);
  const auto cluster = clusters_.find(name.substr(0, slash));
  return cluster == clusters_.end() ? nullptr : cluster->second.FindNode(name.substr(slash + 1));
}

const Agent* Fleet::FindHost(const std::string& name) const {
  return const_cast<Fleet*>(this)->FindHost(name);
}

void Fleet::JudgeHosts(const HostRequirements& need, HostVisitor visit) const {
  for (const auto& [name, agent] : agents_) {
    if (agent.cluster == nullptr) {
      if (!visit(name, agent, WhyUnfit(need, agent.host()))) return;
      continue;
    }
    if (agent.cluster->groups().empty() &&
        !visit(name, agent, "the cluster has no node that its controller may use")) {
      return;
    }
    for (const auto& [group_name, group] : agent.cluster->groups()) {
      const Agent* const sample = group.Sample();
      std::string why_unfit = WhyUnfit(need, group.shape);
      if (why_unfit.empty() && sample == nullptr) {
        why_unfit = "the group has no node, and its max_nodes or max_pending_pods is 0";
      }
      if (!visit(absl::StrCat(name, "/", group_name), sample == nullptr ? agent : *sample,
                 why_unfit)) {
        return;
      }
    }
  }
}

std::string Fleet::WhyRefused(const HostRequirements& need) const {
  if (need.not_in_pod.empty() || settings_.hosts_on_demand) return "";
  const auto is_in_pools = [&need](const v1::Host& host) {
    return WhyPoolIsUnfit(need, host).empty();
  };
  const auto cluster = absl::c_find_if(
      clusters_, [&](const auto& entry) { return is_in_pools(entry.second.controller().host()); });
  if (cluster == clusters_.end()) return "";
  for (const auto& [key, cohort] : cohorts_) {
    if (!cohort.sample().node && is_in_pools(cohort.offer())) return "";
  }
  return absl::StrCat(need.not_in_pod, "; the job's pools have only clusters, such as ",
                      cluster->first, ", and no host");
}

bool Fleet::ExpectsHost(const HostRequirements& need) const {
  const auto is_of_hosts = [](const Cohort* cohort) { return !cohort->sample().node; };
  return absl::c_none_of(CohortsServing(need), is_of_hosts) &&
         (settings_.hosts_on_demand || absl::c_any_of(CohortsFor(need), is_of_hosts));
}

void Fleet::NotePod(Agent& controller, const std::string& attempt_id, const v1::PodStatus& status,
                    const std::string& image) {
  controller.cluster->SetPodStatus(attempt_id, status);
  Agent* const node = controller.cluster->FindNode(status.node());
  if (node == nullptr || image.empty() || node->inventory.images.contains(image)) return;
  IndexedInventory indexed;
  if (node->inventory.images.size() < kMostImagesOfNode) indexed.images = node->inventory.images;
  indexed.images.insert(image);
  ReplaceInventory(*node, std::move(indexed));
}

// Makes, updates or removes the agent's Cluster, as its host has one or not.
void Fleet::RefreshCluster(Agent& agent) {
  if (!agent.host().has_cluster()) return RemoveCluster(agent);
  if (agent.cluster != nullptr) return agent.cluster->Update();
  LeaveCohort(agent);
  agent.cohort_key.clear();
  agent.available = {};
  SetCapacity(agent, {});
  const Cluster::Hooks hooks = {.refresh = [this](Agent& node) { Index(node); },
                                .recount = [this](Agent& node) { Recount(node); },
                                .remove = [this](Agent& node) { RemoveNode(node); },
                                .new_serial = [this] { return ++last_group_serial_; }};
  agent.cluster = &clusters_.try_emplace(agent.name(), agent, hooks).first->second;
  agent.cluster->Update();
  for (const auto& [id, allocation] : agent.allocations) agent.cluster->PutPod(id);
}

void Fleet::RemoveCluster(Agent& agent) {
  if (agent.cluster == nullptr) return;
  std::exchange(agent.cluster, nullptr)->Dissolve();
  clusters_.erase(agent.name());
}

void Fleet::RemoveNode(Agent& node) {
  LeaveCohort(node);
  ReplaceInventory(node, {});
  SetCapacity(node, {});
  probes_.Clear(node.name());
}

}  // namespace buildml::server
