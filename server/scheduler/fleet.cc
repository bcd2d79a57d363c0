#include "server/scheduler/fleet.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/scheduler/cluster_limits.h"
#include "server/scheduler/host_faults.h"
#include "server/scheduler/pod_fit.h"

namespace buildml::server {
namespace {

std::string Serialized(const google::protobuf::RepeatedPtrField<v1::HostImage>& images) {
  std::string bytes;
  for (const v1::HostImage& image : images) image.AppendToString(&bytes);
  return bytes;
}

// Calls `visit` with each image and cache that `inventory` has and `other` has not.
template <typename Visitor>
void ForEachExtra(const IndexedInventory& inventory, const IndexedInventory& other, Visitor visit) {
  for (const std::string& image : inventory.images) {
    if (!other.images.contains(image)) visit(image);
  }
  for (const auto& [cache, copies] : inventory.caches) {
    if (!other.caches.contains(cache)) visit(cache);
  }
}

void ClearFaults(records::AgentRecord& record) {
  record.clear_faults();
  record.clear_proven_faults();
  record.clear_faults_since_time();
}

}  // namespace

Agent* Fleet::Find(const std::string& name) {
  const auto found = agents_.find(name);
  return found == agents_.end() ? nullptr : &found->second;
}

std::vector<const Cohort*> Fleet::CohortsFor(const HostRequirements& need) const {
  std::vector<const Cohort*> fitting;
  for (const auto& [key, cohort] : cohorts_) {
    if (WhyUnfit(need, cohort.offer()).empty()) fitting.push_back(&cohort);
  }
  return fitting;
}

std::vector<const Cohort*> Fleet::CohortsServing(const HostRequirements& need) const {
  std::vector<const Cohort*> serving = CohortsFor(need);
  std::erase_if(serving, [&need](const Cohort* cohort) {
    const auto suits = [&need](const auto& member) { return member.second->Suits(need); };
    return !cohort->sample().WhyOutOfService(need).empty() ||
           absl::c_none_of(cohort->members(), suits);
  });
  const auto is_doubtful = [&need](const Cohort* cohort) {
    return DriverFitOf(cohort->offer(), need.requirements.accelerator()) == DriverFit::kDoubtful;
  };
  if (need.wants_devices() && !absl::c_all_of(serving, is_doubtful)) {
    std::erase_if(serving, is_doubtful);
  }
  return serving;
}

bool Fleet::AnyFits(const HostRequirements& need) const {
  return absl::c_any_of(CohortsFor(need), [&need](const Cohort* cohort) {
    return absl::c_any_of(cohort->members(), [&need](const auto& member) {
      return IsLargeEnough(member.second->host(), need.requirements);
    });
  });
}

absl::Span<Agent* const> Fleet::AgentsWith(const std::string& name) const {
  const auto found = agents_with_.find(name);
  if (found == agents_with_.end()) return {};
  return found->second;
}

std::string Fleet::WhyNoHost(const HostRequirements& need) const {
  if (agents_.empty()) return "no agent has joined the server";
  if (!CohortsServing(need).empty()) return "";
  const bool any_fits = AnyFits(need);
  // The names of the hosts that cannot take the job, grouped by the reason.
  std::map<std::string, std::vector<std::string>> causes;
  JudgeHosts(need, [&](const std::string& name, const Agent& agent, const std::string& why_unfit) {
    if (why_unfit.empty() == any_fits)
      causes[any_fits ? agent.WhyUnavailable(need) : why_unfit].push_back(name);
    return true;
  });
  std::vector<std::string> lines;
  for (const auto& [cause, names] : causes) {
    lines.push_back(lines.size() < 3 ? absl::StrCat(ListSome(names, 2), ": ", cause) : "...");
    if (lines.size() > 3) break;
  }
  return absl::StrCat(any_fits ? "no host that fits is in service" : "no host fits", " (",
                      absl::StrJoin(lines, "; "), ")");
}

Bytes Fleet::LargestMemory(HostRequirements need) const {
  need.requirements.clear_memory_bytes();
  Bytes largest;
  for (const Cohort* cohort : CohortsFor(need)) {
    if (MostMemoryOn(cohort->offer()) <= largest) continue;
    for (const auto& [name, agent] : cohort->members()) {
      if (!IsLargeEnough(agent->host(), need.requirements)) continue;
      largest = std::max(largest, MostMemoryOn(agent->host()));
      if (agent->node) break;
    }
  }
  return largest;
}

void Fleet::Restore(const records::AgentRecord& record, absl::Time now) {
  Agent& agent = agents_[record.name()];
  agent.record = record;
  IndexedInventory indexed;
  indexed.SetImages(record.images());
  ReplaceInventory(agent, std::move(indexed));
  StartLease(agent.name(), now);
  Refresh(agent);
  changed_.erase(agent.name());
}

Agent& Fleet::Connect(const v1::Hello& hello, absl::Time now) {
  Agent& agent = agents_[hello.name()];
  // Sets the name only once, because the agent's cohort keeps a string_view of it.
  if (agent.name().empty()) agent.record.set_name(hello.name());
  agent.record.set_instance_id(hello.instance_id());
  agent.record.set_program_version(hello.program_version());
  *agent.record.mutable_since_time() = ToProto(now);
  agent.online = true;
  leases_.Clear(agent.name());
  // Drops the orders meant for an earlier stream. They are worked out again from what the agent now
  // reports.
  orders_.erase(agent.name());
  if (!agent.record.suspension().empty()) probes_.Set(agent.name(), now);
  Refresh(agent);
  return agent;
}

void Fleet::Disconnect(Agent& agent, absl::Time now) {
  agent.online = false;
  *agent.record.mutable_since_time() = ToProto(now);
  StartLease(agent.name(), now);
  probes_.Clear(agent.name());
  Refresh(agent);
}

void Fleet::Remove(Agent& agent) {
  BUILDML_CHECK(agent.allocations.empty() && agent.helpers.empty() && !agent.online);
  const std::string name = agent.name();
  RemoveCluster(agent);
  LeaveCohort(agent);
  ReplaceInventory(agent, {});
  leases_.Clear(name);
  probes_.Clear(name);
  newly_used_ephemerals_.erase(name);
  changed_.insert(name);
  agents_.erase(name);
  ++version_;
}

void Fleet::SetHost(Agent& agent, const v1::Host& host) {
  v1::Host& kept = *agent.record.mutable_host();
  kept = host;
  kept.set_millicpus(std::clamp<int64_t>(host.millicpus(), 0, kMostMillicpus));
  kept.set_memory_bytes(std::clamp<int64_t>(host.memory_bytes(), 0, kLargestSize.count()));
  kept.set_disk_bytes(std::clamp<int64_t>(host.disk_bytes(), 0, kLargestSize.count()));
  if (kept.has_cluster()) {
    BoundCluster(kept);
    // The name may have been a host's.
    agent.record.clear_suspension();
    ClearFaults(agent.record);
    probes_.Clear(agent.name());
  }
  Refresh(agent);
}

void Fleet::SetInventory(Agent& agent, const v1::Inventory& inventory) {
  if (agent.cluster != nullptr) return;
  IndexedInventory indexed = {.images = agent.inventory.images,
                              .cache_last_used = std::move(agent.inventory.cache_last_used)};
  indexed.SetRest(inventory);
  // Keeps the old list of images while the container engine has a problem: a dead engine lists
  // none, though they are still there.
  const bool has_new_images = agent.host().engine_problem().empty() &&
                              Serialized(inventory.images()) != Serialized(agent.record.images());
  if (has_new_images) {
    *agent.record.mutable_images() = inventory.images();
    indexed.SetImages(inventory.images());
  }
  ReplaceInventory(agent, std::move(indexed));
  if (has_new_images) Refresh(agent);
}

void Fleet::Drain(Agent& agent, const std::string& reason) {
  agent.record.set_draining(true);
  agent.record.set_drain_reason(reason);
  Refresh(agent);
}

void Fleet::Resume(Agent& agent) {
  if (agent.cluster != nullptr) {
    for (const std::string& name : std::set(agent.cluster->suspended())) {
      Resume(*agent.cluster->FindNode(name));
    }
  }
  agent.record.clear_draining();
  agent.record.clear_drain_reason();
  agent.record.clear_suspension();
  ClearFaults(agent.record);
  probes_.Clear(agent.name());
  Refresh(agent);
}

void Fleet::SetEphemeralUsed(Agent& agent, bool ephemeral_used) {
  if (std::exchange(agent.ephemeral_used, ephemeral_used) != ephemeral_used) Refresh(agent);
}

bool Fleet::RetireUsedEphemerals() {
  const std::set<std::string> names = std::exchange(newly_used_ephemerals_, {});
  for (const std::string& name : names) Refresh(agents_.at(name));
  return !names.empty();
}

void Fleet::AddAllocation(Agent& agent, const std::string& attempt_id, Allocation allocation) {
  if (agent.host().ephemeral() && !std::exchange(agent.ephemeral_used, true)) {
    newly_used_ephemerals_.insert(agent.name());
  }
  if (agent.cluster == nullptr && agent.NoteDeviceShare(allocation.grant)) MarkChanged(agent);
  agent.allocations.insert_or_assign(attempt_id, std::move(allocation));
  if (agent.cluster != nullptr) agent.cluster->PutPod(attempt_id);
  Recount(agent);
}

void Fleet::ReleaseAllocation(Agent& agent, const std::string& attempt_id) {
  const auto released = agent.allocations.extract(attempt_id);
  if (released.empty()) return;
  if (agent.cluster != nullptr) return agent.cluster->RemovePod(attempt_id);
  ++use_clock_;
  for (const std::string& cache : released.mapped().caches) {
    agent.inventory.cache_last_used[cache] = use_clock_;
  }
  Recount(agent);
}

void Fleet::AddHelper(Agent& agent, const std::string& attempt_id, HelperAllocation helper) {
  agent.helpers.insert_or_assign(attempt_id, std::move(helper));
  Recount(agent);
}

void Fleet::StopHelper(Agent& agent, const std::string& attempt_id) {
  agent.helpers.at(attempt_id).stopping = true;
  OrdersFor(agent).add_stop(attempt_id);
}

void Fleet::ReleaseHelper(Agent& agent, const std::string& attempt_id) {
  agent.helpers.erase(attempt_id);
  Recount(agent);
}

void Fleet::NoteOutcome(Agent& agent, const v1::Outcome& outcome, absl::Time now) {
  records::AgentRecord& record = agent.record;
  if (outcome.host_finding() == v1::HOST_FINDING_LACKS_PATH || agent.cluster != nullptr) return;
  if (!MayBeHostsDoing(outcome)) {
    if (record.faults() != 0) MarkChanged(agent);
    return ClearFaults(record);
  }
  if (record.faults() == 0) *record.mutable_faults_since_time() = ToProto(now);
  record.set_faults(record.faults() + 1);
  MarkChanged(agent);
  if (outcome.host_finding() == v1::HOST_FINDING_UNSPECIFIED && !agent.node &&
      record.faults() >= settings_.faults_to_suspend && record.suspension().empty()) {
    probes_.Set(agent.name(), std::max(now, agent.probe_time + settings_.probe_interval));
  }
}

void Fleet::NoteProvenFault(const v1::Attempt& attempt, absl::Time now) {
  Agent& agent = *FindHost(HostNameOf(attempt));
  records::AgentRecord& record = agent.record;
  if (record.faults() == 0 || !record.suspension().empty() ||
      FromProto(attempt.end_time()) < FromProto(record.faults_since_time())) {
    return;
  }
  record.set_proven_faults(record.proven_faults() + 1);
  MarkChanged(agent);
  const int excess = record.proven_faults() - settings_.faults_to_suspend;
  if (excess < 0) return;
  record.set_suspension(absl::StrCat(
      "it is suspended after ", Count(record.proven_faults(), "job"),
      " that failed here succeeded on other hosts, the last with: ", attempt.outcome().message()));
  // Doubles the wait before the next probe with each further fault, so that a host that passes its
  // probes but still fails jobs is tried less and less often.
  probes_.Set(agent.name(), now + settings_.probe_interval * (1 << std::min(excess, 7)));
  Refresh(agent);
}

void Fleet::NoteProbe(Agent& agent, const v1::ProbeResult& result, absl::Time now) {
  records::AgentRecord& record = agent.record;
  const bool passed = result.problem().empty();
  if (record.suspension().empty() && (passed || record.faults() < settings_.faults_to_suspend))
    return;
  if (passed) {
    record.clear_suspension();
    *record.mutable_faults_since_time() = ToProto(now);
  } else {
    record.set_suspension(absl::StrCat(
        "it is suspended after repeated host faults, and its probe fails: ", result.problem()));
    probes_.Set(agent.name(), now + settings_.probe_interval);
  }
  Refresh(agent);
}

std::vector<Agent*> Fleet::Tick(absl::Time now) {
  for (const std::string& name : probes_.TakeDue(now)) {
    Agent& agent = *FindHost(name);
    if (agent.node) {
      // Nothing probes a node, so its suspension just ends.
      NoteProbe(agent, v1::ProbeResult(), now);
      continue;
    }
    orders_[name].set_probe(true);
    agent.probe_time = now;
  }
  // Restarts every lease if this tick is much later than NextWake asked for. The server was then
  // paused or its clock has jumped, and no agent had the chance to reconnect.
  if (now - std::exchange(awake_, now) > settings_.agent_lease / 2) {
    for (const std::string& name : leases_.TakeDue(absl::InfiniteFuture())) StartLease(name, now);
  }
  std::vector<Agent*> lost;
  for (const std::string& name : leases_.TakeDue(now)) lost.push_back(&agents_.at(name));
  return lost;
}

absl::Time Fleet::NextWake() const {
  if (leases_.Next() == absl::InfiniteFuture()) return probes_.Next();
  return std::min({probes_.Next(), leases_.Next(), awake_ + settings_.agent_lease / 4});
}

void Fleet::TakeChanges(Changes& changes) {
  for (const std::string& name : std::exchange(changed_, {})) {
    if (const Agent* agent = Find(name)) {
      changes.agents.push_back(agent->record);
    } else {
      changes.removed_agents.push_back(name);
    }
  }
  changes.orders = std::exchange(orders_, {});
  std::erase_if(changes.orders, [this](const auto& entry) {
    const Agent* agent = Find(entry.first);
    return agent == nullptr || !agent->online;
  });
}

void Fleet::Refresh(Agent& agent) {
  if (agent.node) {
    agent.node->cluster->NoteSuspension(agent);
  } else {
    RefreshCluster(agent);
  }
  if (agent.cluster == nullptr) Index(agent);
  MarkChanged(agent);
  ++version_;
}

void Fleet::Index(Agent& agent) {
  if (std::string key = Cohort::KeyOf(agent); key != agent.cohort_key) {
    LeaveCohort(agent);
    cohorts_.try_emplace(key, agent).first->second.Add(agent);
    agent.cohort_key = std::move(key);
  }
  Recount(agent);
  const bool counts = agent.online && !(agent.node && agent.node->is_future);
  SetCapacity(
      agent, counts ? Capacity{agent.host().millicpus(), agent.host().devices_size()} : Capacity());
}

void Fleet::MarkChanged(const Agent& agent) {
  if (!agent.node) changed_.insert(agent.name());
}

void Fleet::LeaveCohort(Agent& agent) {
  Cohort* const cohort = agent.index_slot.cohort;
  if (cohort == nullptr) return;
  cohort->Remove(agent);
  if (cohort->members().empty()) cohorts_.erase(agent.cohort_key);
}

void Fleet::Recount(Agent& agent) {
  if (agent.cluster != nullptr) return;
  if (agent.node) {
    agent.available = CountRoomOnNode(agent);
  } else {
    agent.available = FreeResources::Of(agent.host());
    for (const auto& [id, allocation] : agent.allocations) agent.available.Take(allocation.grant);
  }
  agent.index_slot.cohort->Update(agent);
}

void Fleet::SetCapacity(Agent& agent, const Capacity& capacity) {
  capacity_.millicpus += capacity.millicpus - agent.capacity.millicpus;
  capacity_.devices += capacity.devices - agent.capacity.devices;
  agent.capacity = capacity;
}

void Fleet::ReplaceInventory(Agent& agent, IndexedInventory indexed) {
  ForEachExtra(agent.inventory, indexed, [&](const std::string& name) {
    std::vector<Agent*>& agents = agents_with_.at(name);
    agents.erase(absl::c_find(agents, &agent));
    if (agents.empty()) agents_with_.erase(name);
  });
  ForEachExtra(indexed, agent.inventory,
               [&](const std::string& name) { agents_with_[name].push_back(&agent); });
  agent.inventory = std::move(indexed);
}

void Fleet::StartLease(const std::string& name, absl::Time now) {
  if (leases_.Next() == absl::InfiniteFuture()) awake_ = now;
  leases_.Set(name, now + settings_.agent_lease);
}

}  // namespace buildml::server
