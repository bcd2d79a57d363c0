#include "server/scheduler/cohort.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "server/scheduler/cluster.h"
#include "server/scheduler/device_memory.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// Rounds `size` up to four significant binary digits, so that machines of one model, which seldom
// report exactly the same memory and disk, share a cohort.
int64_t RoundUp(int64_t size) {
  const auto exact = static_cast<uint64_t>(std::clamp<int64_t>(size, 0, int64_t{1} << 62));
  const uint64_t step = std::max<uint64_t>(std::bit_floor(exact) / 8, 1);
  return static_cast<int64_t>((exact + step - 1) / step * step);
}

FreeIndex::Amounts FreeOn(const Agent& agent) {
  if (!agent.InService() || !agent.available.HasPlaceForPod()) return {};
  const FreeResources& available = agent.available;
  const CpuMemory allowance = agent.CpuJobAllowance(true);
  const CpuMemory lone = agent.CpuJobAllowance(false);
  CpuMemory for_helpers;
  if (agent.TakesHelpers()) for_helpers = available.free;
  for (const auto& [id, helper] : agent.helpers) {
    for_helpers.millicpus -= helper.grant.millicpus();
    for_helpers.memory -= Bytes(helper.grant.memory_bytes());
  }
  return {available.free.millicpus,
          available.free.memory.count(),
          available.disk.count(),
          std::ssize(available.devices),
          allowance.millicpus - available.used_by_cpu_jobs.millicpus,
          (allowance.memory - available.used_by_cpu_jobs.memory).count(),
          lone.millicpus - available.used_by_cpu_jobs.millicpus,
          (lone.memory - available.used_by_cpu_jobs.memory).count(),
          for_helpers.millicpus,
          for_helpers.memory.count()};
}

}  // namespace

// The key must cover everything that WhyUnfit and Agent::WhyOutOfService read, since they are
// called for one member on behalf of all.
std::string Cohort::KeyOf(const Agent& agent) {
  if (agent.node) {
    return absl::StrCat("group ", agent.node->group->serial, " ", agent.node->is_future,
                        agent.InService());
  }
  const v1::Host& host = agent.host();
  HostRequirements whole = {.container = !host.engine().empty(),
                            .bake = host.can_bake(),
                            .exact_source = host.writes_exact_source(),
                            .compiler_cache = host.caches_compiles(),
                            .steps = host.runs_steps()};
  whole.kernel_options = host.sets_kernel_options();
  whole.id_tokens = host.serves_id_tokens();
  whole.requirements.set_helper_logins(host.asks_for_logins());
  whole.requirements.set_arch(host.arch());
  whole.requirements.set_millicpus(RoundUp(host.millicpus()));
  whole.requirements.set_memory_bytes(RoundUp(host.memory_bytes()));
  whole.requirements.set_disk_bytes(RoundUp(host.disk_bytes()));
  *whole.requirements.mutable_labels() = host.labels();
  for (const v1::AllowedVolume& allowed : host.volumes()) {
    v1::Volume& volume = whole.volumes.emplace_back();
    volume.set_source(allowed.path());
    volume.set_writable(allowed.writable());
  }
  // Puts the pool first, with its length, so that an agent cannot craft labels or other text to get
  // the key of another pool's cohort.
  const std::string pool = PoolOf(host);
  std::string key =
      absl::StrCat(pool.size(), ":", pool, agent.InService(), host.engine_problem().empty(),
                   host.allows_host_jobs(), whole.Signature());
  for (const v1::Device& device : host.devices()) {
    absl::StrAppend(&key, "\n", device.kind(), " ", device.arch(), " ", device.memory_bytes(), " ",
                    device.problem().empty(), device.container_problem().empty());
    absl::StrAppend(&key, IsMigInstance(device), IsConsumerGpu(device), device.driver_version());
  }
  return key;
}

Cohort::Cohort(const Agent& first) : offer_(first.host()) {
  // The nodes of a group have exactly one shape.
  if (first.node) return;
  offer_.set_millicpus(RoundUp(offer_.millicpus()));
  offer_.set_memory_bytes(RoundUp(offer_.memory_bytes()));
  offer_.set_disk_bytes(RoundUp(offer_.disk_bytes()));
}

bool Cohort::MayAdmit(const FreeIndex::Amounts& wanted) const {
  const std::optional<ClusterNode>& node = sample().node;
  if (!node) return true;
  const Cluster& cluster = *node->cluster;
  if (cluster.IsHeldUp() || (node->is_future && !cluster.MayAddPending(*node->group))) return false;
  FreeResources allowed = FreeResources::Of(offer_);
  cluster.quota().Limit(allowed);
  return allowed.HasPlaceForPod() && wanted[FreeIndex::kCpus] <= allowed.free.millicpus &&
         Bytes(wanted[FreeIndex::kMemory]) <= std::max(allowed.free.memory, Bytes()) &&
         wanted[FreeIndex::kDevices] <= std::ssize(allowed.devices);
}

void Cohort::Add(Agent& agent) {
  members_[agent.name()] = &agent;
  agent.index_slot = {.cohort = this, .slot = free_index_.Add(agent)};
  by_idle_time_[{agent.index_slot.idle_time, agent.name()}] = &agent;
}

void Cohort::Remove(Agent& agent) {
  members_.erase(agent.name());
  free_index_.Remove(agent.index_slot.slot);
  by_idle_time_.erase({agent.index_slot.idle_time, agent.name()});
  agent.index_slot = {};
}

void Cohort::Update(Agent& agent) {
  free_index_.Set(agent.index_slot.slot, FreeOn(agent));
  absl::Time idle = absl::InfinitePast();
  for (const auto& [id, allocation] : agent.allocations)
    idle = std::max(idle, allocation.expected_end);
  if (idle == agent.index_slot.idle_time) return;
  auto entry = by_idle_time_.extract({agent.index_slot.idle_time, agent.name()});
  entry.key().first = agent.index_slot.idle_time = idle;
  by_idle_time_.insert(std::move(entry));
}

}  // namespace buildml::server
