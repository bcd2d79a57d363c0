#include "server/scheduler/fleet.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

// Everything that Misfit reads.
std::string OfferOf(const v1::Host& host) {
  Need whole = {.container = !host.engine().empty(), .bake = host.can_bake()};
  whole.requirements.set_arch(host.arch());
  whole.requirements.set_millicpus(host.millicpus());
  whole.requirements.set_memory_bytes(host.memory_bytes());
  whole.requirements.set_disk_bytes(host.disk_bytes());
  *whole.requirements.mutable_labels() = host.labels();
  std::string offer = absl::StrCat(host.allows_host_jobs(), whole.Signature());
  for (const v1::Device& device : host.devices()) {
    absl::StrAppend(&offer, "\n", device.kind(), " ", device.arch(), " ", device.memory_bytes());
  }
  return offer;
}

std::string Serialized(const google::protobuf::RepeatedPtrField<v1::HostImage>& images) {
  std::string bytes;
  for (const v1::HostImage& image : images) image.AppendToString(&bytes);
  return bytes;
}

// Takes out the names whose time has come.
std::vector<std::string> TakeDue(std::map<std::string, absl::Time>& times, absl::Time now) {
  std::vector<std::string> due;
  for (const auto& [name, time] : times) {
    if (time <= now) due.push_back(name);
  }
  for (const std::string& name : due) times.erase(name);
  return due;
}

}  // namespace

Agent* Fleet::Find(const std::string& name) {
  const auto found = agents_.find(name);
  return found == agents_.end() ? nullptr : &found->second;
}

std::vector<const Pool*> Fleet::PoolsFor(const Need& need) const {
  std::vector<const Pool*> pools;
  for (const auto& [offer, pool] : pools_) {
    if (Misfit(need, pool.offer()).empty()) pools.push_back(&pool);
  }
  return pools;
}

std::string Fleet::WhyNoHost(const Need& need) const {
  if (agents_.empty()) return "no agent has joined the server";
  // By cause, the hosts that it rules out.
  std::map<std::string, std::vector<std::string>> causes;
  const std::vector<const Pool*> fitting = PoolsFor(need);
  for (const Pool* pool : fitting) {
    for (const auto& [name, agent] : pool->members) {
      const std::string obstacle = agent->Obstacle(need);
      if (obstacle.empty()) return "";
      causes[obstacle].push_back(name);
    }
  }
  if (fitting.empty()) {
    for (const auto& [name, agent] : agents_) causes[Misfit(need, agent.host())].push_back(name);
  }
  std::vector<std::string> lines;
  for (const auto& [cause, names] : causes) {
    lines.push_back(lines.size() < 3 ? absl::StrCat(ListSome(names, 2), ": ", cause) : "...");
    if (lines.size() > 3) break;
  }
  return absl::StrCat(fitting.empty() ? "no host fits" : "no host that fits is in service", " (",
                      absl::StrJoin(lines, "; "), ")");
}

Bytes Fleet::LargestMemory(Need need) const {
  need.requirements.clear_memory_bytes();
  Bytes largest;
  for (const Pool* pool : PoolsFor(need)) {
    largest = std::max(largest, Bytes(pool->offer().memory_bytes()));
  }
  return largest;
}

void Fleet::Restore(const records::AgentRecord& record, absl::Time now) {
  Agent& agent = agents_[record.name()];
  agent.record = record;
  agent.holdings.SetImages(record.images());
  lease_ends_[agent.name()] = now + settings_.agent_lease;
  Refresh(agent);
  changed_.erase(agent.name());
}

Agent& Fleet::Connect(const v1::Hello& hello, absl::Time now) {
  Agent& agent = agents_[hello.name()];
  agent.record.set_name(hello.name());
  agent.record.set_instance_id(hello.instance_id());
  agent.record.set_program_version(hello.program_version());
  *agent.record.mutable_since_time() = ToProto(now);
  agent.online = true;
  lease_ends_.erase(agent.name());
  // Orders meant for an earlier stream are worked out again from what the agent now reports.
  orders_.erase(agent.name());
  if (!agent.record.suspension().empty()) probe_times_[agent.name()] = now;
  Refresh(agent);
  return agent;
}

void Fleet::Disconnect(Agent& agent, absl::Time now) {
  agent.online = false;
  *agent.record.mutable_since_time() = ToProto(now);
  lease_ends_[agent.name()] = now + settings_.agent_lease;
  probe_times_.erase(agent.name());
  Refresh(agent);
}

void Fleet::Remove(Agent& agent) {
  BUILDML_CHECK(agent.holds.empty() && !agent.online);
  const std::string name = agent.name();
  LeavePool(agent);
  lease_ends_.erase(name);
  changed_.insert(name);
  agents_.erase(name);
  ++version_;
}

void Fleet::SetHost(Agent& agent, const v1::Host& host) {
  *agent.record.mutable_host() = host;
  Refresh(agent);
}

void Fleet::SetInventory(Agent& agent, const v1::Inventory& inventory) {
  agent.holdings.SetRest(inventory);
  // A dead engine lists no images, which does not mean that they are gone.
  if (!agent.host().engine_problem().empty()) return;
  if (Serialized(inventory.images()) == Serialized(agent.record.images())) return;
  *agent.record.mutable_images() = inventory.images();
  agent.holdings.SetImages(inventory.images());
  Refresh(agent);
}

void Fleet::Drain(Agent& agent, const std::string& reason) {
  agent.record.set_draining(true);
  agent.record.set_drain_reason(reason);
  Refresh(agent);
}

void Fleet::Resume(Agent& agent) {
  agent.record.clear_draining();
  agent.record.clear_drain_reason();
  agent.record.clear_suspension();
  agent.record.clear_faults();
  probe_times_.erase(agent.name());
  Refresh(agent);
}

void Fleet::AddHold(Agent& agent, const std::string& attempt_id, Hold hold) {
  if (const int devices = hold.grant.device_ids_size(); devices > 0) {
    records::AgentRecord& record = agent.record;
    const int64_t millicpus = hold.grant.millicpus() / devices;
    const int64_t memory = hold.grant.memory_bytes() / devices;
    if (millicpus > record.millicpus_per_device() || memory > record.memory_bytes_per_device()) {
      record.set_millicpus_per_device(std::max(millicpus, record.millicpus_per_device()));
      record.set_memory_bytes_per_device(std::max(memory, record.memory_bytes_per_device()));
      changed_.insert(agent.name());
    }
  }
  agent.holds.insert_or_assign(attempt_id, std::move(hold));
  Recount(agent);
}

void Fleet::ReleaseHold(Agent& agent, const std::string& attempt_id) {
  const auto released = agent.holds.extract(attempt_id);
  if (released.empty()) return;
  ++last_turn_;
  for (const std::string& cache : released.mapped().caches) {
    agent.holdings.cache_turns[cache] = last_turn_;
  }
  Recount(agent);
}

void Fleet::NoteOutcome(Agent& agent, const v1::Outcome& outcome, absl::Time now) {
  records::AgentRecord& record = agent.record;
  if (outcome.failure() != v1::FAILURE_KIND_HOST_FAULT) {
    if (record.faults() != 0) changed_.insert(agent.name());
    record.clear_faults();
    return;
  }
  record.set_faults(record.faults() + 1);
  changed_.insert(agent.name());
  const int excess = record.faults() - settings_.faults_to_suspend;
  if (excess < 0) return;
  record.set_suspension(absl::StrCat("it is suspended after ", Count(record.faults(), "host fault"),
                                     " in a row, the last being: ", outcome.message()));
  // A host that passes its probes and still fails jobs is tried less and less often.
  probe_times_[agent.name()] = now + settings_.probe_interval * (1 << std::min(excess, 7));
  Refresh(agent);
}

void Fleet::NoteProbe(Agent& agent, const v1::ProbeResult& result, absl::Time now) {
  if (agent.record.suspension().empty()) return;
  if (result.problem().empty()) {
    agent.record.clear_suspension();
  } else {
    agent.record.set_suspension(absl::StrCat(
        "it is suspended after repeated host faults, and its probe fails: ", result.problem()));
    probe_times_[agent.name()] = now + settings_.probe_interval;
  }
  Refresh(agent);
}

std::vector<Agent*> Fleet::Tick(absl::Time now) {
  for (const std::string& name : TakeDue(probe_times_, now)) orders_[name].set_probe(true);
  std::vector<Agent*> lost;
  for (const std::string& name : TakeDue(lease_ends_, now)) lost.push_back(&agents_.at(name));
  return lost;
}

absl::Time Fleet::NextWake() const {
  absl::Time next = absl::InfiniteFuture();
  for (const auto& [name, time] : lease_ends_) next = std::min(next, time);
  for (const auto& [name, time] : probe_times_) next = std::min(next, time);
  return next;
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
  LeavePool(agent);
  agent.offer = OfferOf(agent.host());
  pools_[agent.offer].members[agent.name()] = &agent;
  Recount(agent);
  changed_.insert(agent.name());
  ++version_;
}

void Fleet::LeavePool(Agent& agent) {
  const auto pool = pools_.find(agent.offer);
  if (pool == pools_.end()) return;
  pool->second.members.erase(agent.name());
  pool->second.open.erase(agent.name());
  if (pool->second.members.empty()) pools_.erase(pool);
}

void Fleet::Recount(Agent& agent) {
  agent.room = Room::Of(agent.host());
  for (const auto& [id, hold] : agent.holds) agent.room.Take(hold.grant);
  std::map<std::string, Agent*>& open = pools_.at(agent.offer).open;
  if (agent.InService() && agent.room.free.millicpus > 0) {
    open[agent.name()] = &agent;
  } else {
    open.erase(agent.name());
  }
}

}  // namespace buildml::server
