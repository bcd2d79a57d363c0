#include "server/scheduler/placement.h"

#include <algorithm>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/times.h"
#include "server/scheduler/host_faults.h"
#include "server/scheduler/retry_hosts.h"

namespace buildml::server {
namespace {

// How many waiting executions of a NeedQueue a pass goes past in search of one that can start.
constexpr int kLookAhead = 16;
// How many hosts of a cohort, and how many that hold one image or cache, a job is tried on.
constexpr size_t kShortlist = 16;
// The least time that waiting for a warm host must be forecast to save. Forecasts are not exact
// enough to wait for less.
constexpr absl::Duration kLeastWarmGain = absl::Seconds(5);
// What it counts against a host that helpers must leave first: the wait, and the work that they
// lose. A job displaces a helper only if no host that is about as good has room.
constexpr absl::Duration kDisplacementCost = absl::Minutes(1);

// Whether the NeedQueue has a host that the execution avoids for less long than until `time`.
bool HasHostAvoidedLess(const Execution& execution, const NeedQueue& need_queue, absl::Time time) {
  return absl::c_any_of(need_queue.cohorts, [&](const Cohort* cohort) {
    return absl::c_any_of(cohort->members(), [&](const auto& member) {
      return AvoidedUntil(execution, *member.second) < time &&
             member.second->Suits(need_queue.need);
    });
  });
}

// Whether the execution can count on a host without accelerators. False after a host fault, since
// the faulty host may have been the only such one.
bool HasPlainHost(const Execution& execution, const NeedQueue& need_queue) {
  return need_queue.has_plain_host && absl::c_none_of(execution.record.attempts(), MetHostFault);
}

FreeIndex::Amounts AmountsOf(const v1::Requirements& asked) {
  return {asked.millicpus(), asked.memory_bytes(), asked.disk_bytes(), asked.accelerator().count()};
}

}  // namespace

bool Placer::HasRoomFor(const NeedQueue& need_queue) {
  const SizedRequest least = {.need = need_queue.need};
  const auto lacks_room = [&](const Agent& agent) {
    return !agent.Suits(need_queue.need) || !TryGrant(least, agent.host(), agent.available);
  };
  return !absl::c_all_of(need_queue.cohorts, [&](const Cohort* cohort) {
    const FreeIndex::Amounts wanted = AmountsOf(need_queue.need.requirements);
    return !cohort->MayAdmit(wanted) || cohort->free_index().Visit(wanted, lacks_room);
  });
}

bool Placer::IsCpuJobOnGpuHost(const Execution& execution, const Agent& agent) const {
  return settings_.policies.spare_accelerators && !execution.sized_request().need.wants_devices() &&
         agent.HasWorkingDevices();
}

bool Placer::MayUse(const Execution& execution, const NeedQueue& need_queue,
                    const Agent& agent) const {
  if (!agent.Suits(need_queue.need) || AvoidsRefusingHost(execution, agent, need_queue)) {
    return false;
  }
  const absl::Time avoided = AvoidedUntil(execution, agent);
  return avoided <= now_ || !HasHostAvoidedLess(execution, need_queue, avoided);
}

std::optional<v1::Grant> Placer::Grant(const Execution& execution, const NeedQueue& need_queue,
                                       const Agent& agent, FreeResources available) const {
  if (IsCpuJobOnGpuHost(execution, agent)) {
    const bool has_others = HasPlainHost(execution, need_queue);
    const CpuMemory allowance = agent.CpuJobAllowance(has_others);
    FreeResources idle = FreeResources::Of(agent.host());
    idle.LimitCpuJobs(allowance);
    // Applies the allowance, unless the job has no other host and would exceed the allowance even
    // on this one when idle: such a job must still run.
    if (has_others || TryGrant(execution.sized_request(), agent.host(), idle))
      available.LimitCpuJobs(allowance);
  }
  PutTriedDevicesLast(execution, agent, available);
  return TryGrant(execution.sized_request(), agent.host(), available);
}

// Whether `execution` must respect `reservation`. The one exception is a job that wants devices
// against the reservation of a job without any, unless that job takes more CPUs or memory than it
// leaves spare.
bool Placer::Binds(const Reservation& reservation, const Execution& execution) const {
  const Timeline::Slot& slot = reservation.slot;
  const bool is_large = slot.grant.millicpus() > slot.spare.free.millicpus ||
                        Bytes(slot.grant.memory_bytes()) > slot.spare.free.memory;
  return !settings_.policies.spare_accelerators ||
         !execution.sized_request().need.wants_devices() ||
         reservation.execution->sized_request().need.wants_devices() || is_large;
}

const Placer::Reservation* Placer::ReservationAgainst(const Execution& execution,
                                                      const Agent& agent) const {
  const auto found = reservations_.find(&agent);
  if (found == reservations_.end()) return nullptr;
  const auto binding = absl::c_find_if(
      found->second, [&](const Reservation& reserved) { return Binds(reserved, execution); });
  return binding == found->second.end() ? nullptr : &*binding;
}

std::pair<const Agent*, const Placer::Reservation*> Placer::ReservationOf(
    const Execution& execution) const {
  for (const auto& [agent, reservations] : reservations_) {
    for (const Reservation& reservation : reservations) {
      if (reservation.execution == &execution) return {agent, &reservation};
    }
  }
  return {};
}

std::optional<absl::Time> Placer::ReservedStart(const Execution& execution) const {
  const Reservation* const own = ReservationOf(execution).second;
  return own == nullptr ? std::nullopt : std::optional(own->slot.start);
}

bool Placer::EndsBefore(const Forecast& forecast, const Reservation& reservation) const {
  return forecast.learned && now_ + forecast.time <= reservation.slot.start;
}

std::optional<Placement> Placer::TryNow(const Execution& execution, const NeedQueue& need_queue,
                                        Agent& agent) const {
  Placement placement = {.agent = &agent, .forecast = Forecast::Of(execution, agent)};
  FreeResources available = agent.available;
  if (const auto found = reservations_.find(&agent); found != reservations_.end()) {
    for (const Reservation& reservation : found->second) {
      if (!Binds(reservation, execution)) continue;
      if (!settings_.policies.backfill) return std::nullopt;
      if (!EndsBefore(placement.forecast, reservation)) available.Intersect(reservation.slot.spare);
    }
  }
  if (agent.node) LimitByQuota(execution, agent, placement.forecast, available);
  std::optional<v1::Grant> grant = Grant(execution, need_queue, agent, std::move(available));
  if (!grant) return std::nullopt;
  placement.grant = *std::move(grant);
  if (agent.node && !JudgePod(execution, placement)) return std::nullopt;
  placement.displaces_helpers =
      !agent.helpers.empty() && !agent.BesideHelpers(agent.available).Has(placement.grant);
  return placement;
}

// The least that a host of the cohort must have free to take the execution, for searching its
// FreeIndex.
FreeIndex::Amounts Placer::LeastFree(const Execution& execution, const NeedQueue& need_queue,
                                     const Cohort& cohort) const {
  const SizedRequest sized = execution.sized_request();
  const CpuMemory smallest = {cohort.offer().millicpus() / 8 * 7,
                              Bytes(cohort.offer().memory_bytes() / 8 * 7)};
  const int64_t cpus = sized.need.requirements.millicpus();
  FreeIndex::Amounts least = AmountsOf(sized.need.requirements);
  const Bytes memory = cohort.sample().node ? MemoryToSetAside(sized, cohort.offer())
                                            : MemoryToSetAside(sized, smallest.memory);
  least[FreeIndex::kMemory] = memory.count();
  if (!IsCpuJobOnGpuHost(execution, cohort.sample())) return least;
  const Bytes most_memory = MemoryToSetAside(sized, cohort.offer());
  if (HasPlainHost(execution, need_queue)) {
    least[FreeIndex::kCpuJobCpus] = cpus;
    least[FreeIndex::kCpuJobMemory] = memory.count();
  } else if (cpus <= smallest.millicpus / 2 && most_memory.count() <= smallest.memory.count() / 2) {
    // The job fits the allowance of even the smallest member, so Grant will hold it to the
    // allowance and the search can require that much.
    least[FreeIndex::kCpuJobCpusIfOnlyHost] = cpus;
    least[FreeIndex::kCpuJobMemoryIfOnlyHost] = memory.count();
  }
  return least;
}

// A sample of the hosts in the NeedQueue's large cohorts that hold the execution's image or one of
// its caches. Where there are many, each execution gets a different sample.
std::vector<Agent*> Placer::SomeWarmAgents(const Execution& execution,
                                           const NeedQueue& need_queue) const {
  std::vector<Agent*> found;
  const auto is_large = [](const Cohort* cohort) { return cohort->members().size() > kShortlist; };
  if (absl::c_none_of(need_queue.cohorts, is_large)) return found;
  for (const std::string& name : ImageAndCachesOf(execution.spec())) {
    const absl::Span<Agent* const> agents = fleet_.AgentsWith(name);
    const size_t first = static_cast<size_t>(execution.record.id()) * kShortlist;
    for (size_t step = 0; step < std::min(agents.size(), kShortlist); ++step) {
      Agent* const agent = agents[(first + step) % agents.size()];
      const Cohort* const cohort = agent->index_slot.cohort;
      if (is_large(cohort) && absl::c_linear_search(need_queue.cohorts, cohort))
        found.push_back(agent);
    }
  }
  return found;
}

std::vector<const Agent*> Placer::HostsToAwait(const Execution& execution,
                                               const NeedQueue& need_queue,
                                               bool allow_cpu_job_on_gpu_host) const {
  std::vector<const Agent*> hosts;
  for (const Cohort* cohort : need_queue.cohorts) {
    if (!allow_cpu_job_on_gpu_host && IsCpuJobOnGpuHost(execution, cohort->sample())) continue;
    // Nobody knows when a new node will come, or a cluster that holds Pods up will take more.
    const std::optional<ClusterNode>& node = cohort->sample().node;
    if (node && (node->is_future || node->cluster->IsHeldUp())) continue;
    const size_t before = hosts.size();
    // Shortlists the hosts that will be idle soonest. A host reserved for a large job drains, and
    // so stays on the list in later passes.
    for (const auto& [idle, agent] : cohort->by_idle_time()) {
      if (MayAwait(execution, need_queue, *agent)) hosts.push_back(agent);
      if (hosts.size() - before == kShortlist) break;
    }
    std::sort(hosts.begin() + static_cast<std::ptrdiff_t>(before), hosts.end(),
              [](const Agent* a, const Agent* b) { return a->name() < b->name(); });
  }
  return hosts;
}

bool Placer::MayAwait(const Execution& execution, const NeedQueue& need_queue,
                      const Agent& agent) const {
  return MayUse(execution, need_queue, agent) && ReservationAgainst(execution, agent) == nullptr;
}

std::optional<Placement> Placer::BestNow(const Execution& execution, const NeedQueue& need_queue) {
  // A lower score is better. Device jobs are packed tight, to keep whole hosts free for large ones;
  // other jobs are spread out, because they share a host's disk and network.
  const auto score = [&](const Placement& placement) {
    const Agent& agent = *placement.agent;
    const Forecast forecast = settings_.policies.prefer_warm ? placement.forecast : Forecast();
    const bool lacks_compiler_cache =
        execution.spec().has_compile() && !agent.host().caches_compiles();
    // Helpers that are already stopping cost half, so that a job keeps to the host that it chose.
    absl::Duration time = forecast.time;
    if (placement.displaces_helpers)
      time += kDisplacementCost / (agent.IsStoppingHelpers() ? 2 : 1);
    const Setbacks setbacks = Setbacks::Of(execution, agent);
    // Of the groups that could grow, that of the smallest nodes is likely to be the cheapest.
    const bool is_new = agent.node && agent.node->is_future;
    const std::pair size(is_new ? agent.host().devices_size() : 0,
                         is_new ? agent.host().millicpus() : 0);
    return std::tuple(placement.will_wait, setbacks.host_faults + setbacks.losses + setbacks.waits,
                      absl::c_linear_search(need_queue.unsure_cohorts, agent.index_slot.cohort),
                      IsCpuJobOnGpuHost(execution, agent), placement.is_paced, size,
                      lacks_compiler_cache, setbacks.failures, time, -forecast.freshness,
                      need_queue.need.wants_devices() ? agent.available.devices.size()
                                                      : agent.allocations.size());
  };
  std::optional<Placement> best;
  std::vector<const Agent*> with_room;
  size_t choices = 0;
  const auto consider = [&](Agent& agent) {
    if (!MayUse(execution, need_queue, agent)) {
      const absl::Time avoided = AvoidedUntil(execution, agent);
      if (avoided > now_) next_wake_ = std::min(next_wake_, avoided);
      return;
    }
    ReserveHosts();
    std::optional<Placement> placement = TryNow(execution, need_queue, agent);
    if (!placement) return;
    with_room.push_back(&agent);
    if (!placement->will_wait) ++choices;
    const bool wins_tie = best && best->agent->index_slot.cohort == agent.index_slot.cohort &&
                          agent.name() < best->agent->name();
    if (!best ||
        (wins_tie ? score(*placement) <= score(*best) : score(*placement) < score(*best))) {
      best = std::move(placement);
    }
  };
  bool saw_all = true;
  std::vector<const Cohort*> shut;
  for (const Cohort* cohort : need_queue.cohorts) {
    if (cohort->sample().node && !SearchNodes(execution, need_queue, *cohort, consider)) {
      shut.push_back(cohort);
      continue;
    }
    const size_t enough = with_room.size() + kShortlist;
    saw_all &=
        cohort->free_index().Visit(LeastFree(execution, need_queue, *cohort), [&](Agent& agent) {
          consider(agent);
          return with_room.size() < enough;
        });
  }
  if (!saw_all) {
    for (Agent* const warm_agent : SomeWarmAgents(execution, need_queue)) {
      if (warm_agent->available.free.millicpus > 0 &&
          !absl::c_linear_search(with_room, warm_agent) &&
          !absl::c_linear_search(shut, warm_agent->index_slot.cohort)) {
        consider(*warm_agent);
      }
    }
  }
  if (best && best->will_wait) {
    best->reason = "no host or node had room, so its Pod was sent to wait";
  } else if (best) {
    best->reason = choices == 1 ? "it was the only host with room"
                                : absl::StrCat("it was the best of ", choices, " hosts with room");
  }
  return best;
}

std::optional<Placer::Wait> Placer::WarmerSoon(const Execution& execution,
                                               const NeedQueue& need_queue,
                                               const Placement& instead_of) const {
  const records::Profile& profile = execution.record.profile();
  const Forecast& cold = instead_of.forecast;
  const bool history_favours_warmth =
      (!cold.warm && profile.has_warm_time() && profile.has_cold_time()) ||
      (!cold.has_image && profile.has_pull_time());
  const absl::Time queued = FromProto(execution.record.queue_time());
  if (!settings_.policies.prefer_warm || !settings_.policies.wait_for_warm ||
      !history_favours_warmth || now_ >= queued + settings_.max_warm_wait) {
    return std::nullopt;
  }
  std::optional<Wait> best;
  absl::Time best_end = now_ + cold.time - kLeastWarmGain;
  std::vector<const Agent*> hosts = HostsToAwait(execution, need_queue, false);
  for (const Agent* const warm_agent : SomeWarmAgents(execution, need_queue)) {
    if (!IsCpuJobOnGpuHost(execution, *warm_agent) && MayAwait(execution, need_queue, *warm_agent))
      hosts.push_back(warm_agent);
  }
  for (const Agent* const host : hosts) {
    const Agent& agent = *host;
    // Warmth is no reason to wait for a host where the job was lost or failed, or whose driver may
    // not do, or for a node, which Kubernetes may give to another.
    const Setbacks setbacks = Setbacks::Of(execution, agent);
    if (agent.node || agent.allocations.empty() || setbacks.losses + setbacks.failures > 0 ||
        (absl::c_linear_search(need_queue.unsure_cohorts, agent.index_slot.cohort) &&
         !absl::c_linear_search(need_queue.unsure_cohorts, instead_of.agent->index_slot.cohort))) {
      continue;
    }
    const Forecast idle = Forecast::Of(execution, agent, absl::InfiniteFuture());
    if (now_ + idle.time >= best_end) continue;
    std::optional<Timeline::Slot> slot =
        Timeline(agent, now_).Earliest([&](const FreeResources& available, absl::Time at) {
          const bool ready = Forecast::Of(execution, agent, at).warm == idle.warm;
          return ready ? Grant(execution, need_queue, agent, available) : std::nullopt;
        });
    // If the host is late, the job gives up once the wait has eaten what it stood to gain.
    const absl::Time give_up = queued + std::min(cold.time - idle.time, settings_.max_warm_wait);
    if (slot && slot->learned && slot->start < give_up && slot->start + idle.time < best_end) {
      best_end = slot->start + idle.time;
      best = Wait{&agent, *std::move(slot), give_up};
    }
  }
  return best;
}

std::optional<Placer::Wait> Placer::Soonest(const Execution& execution,
                                            const NeedQueue& need_queue) const {
  std::optional<Wait> best;
  std::tuple<bool, absl::Time, size_t> best_rank;
  // When the quota should have room for the Pod in each group. Nothing: never.
  std::map<const ClusterGroup*, std::optional<Cluster::QuotaSlot>> quota_slots;
  for (const Agent* const host :
       HostsToAwait(execution, need_queue, !HasPlainHost(execution, need_queue))) {
    const Agent& agent = *host;
    std::optional<Timeline::Slot> slot =
        Timeline(agent, now_).Earliest([&](const FreeResources& available, absl::Time) {
          return Grant(execution, need_queue, agent, available);
        });
    if (!slot) continue;
    bool only_seems_free = false;
    if (agent.node) {
      only_seems_free = slot->start <= now_ && agent.node->group->IsCrowded(slot->grant, agent);
      const auto [quota, is_new] = quota_slots.try_emplace(agent.node->group);
      if (is_new) quota->second = agent.node->cluster->QuotaSlotFor(slot->grant, now_);
      if (!quota->second) continue;
      slot->start = std::max(slot->start, quota->second->start);
    }
    // Picks the earliest start. Ties, as between hosts whose attempts are overdue, go to the host
    // with the fewest attempts left, so that the reservation stays on the one that is draining.
    const std::tuple rank(only_seems_free, slot->start, agent.allocations.size());
    if (!best || rank < best_rank) {
      best_rank = rank;
      best = Wait{&agent, *std::move(slot)};
    }
  }
  return best;
}

// Completes the placement's `reason`, and subtracts its allocation from the spare resources of each
// reservation on the host that it is not expected to end before.
void Placer::Charge(const Execution& execution, Placement& placement) {
  const Agent& agent = *placement.agent;
  CompleteReason(execution, placement);
  if (agent.node) ChargePod(execution, placement);
  const auto found = reservations_.find(&agent);
  if (found == reservations_.end()) return;
  for (Reservation& reservation : found->second) {
    if (!EndsBefore(placement.forecast, reservation)) reservation.slot.spare.Take(placement.grant);
  }
}

// Reserves the placement's allocation from now on, so that no later execution takes it while the
// helpers stop.
Placer::Decision Placer::AwaitHelpers(const Execution& execution, const Placement& placement) {
  Agent& agent = *placement.agent;
  FreeResources& left = unclaimed_.try_emplace(&agent, agent.available).first->second;
  left.Take(placement.grant);
  reservations_[&agent].push_back({.execution = &execution,
                                   .slot = {.start = now_, .grant = placement.grant, .spare = left},
                                   .awaits_helpers = true});
  return {.host_to_clear = &agent, .room_for_helpers = left};
}

Placer::Decision Placer::Take(const Execution& execution, Placement placement) {
  Charge(execution, placement);
  if (placement.displaces_helpers) return AwaitHelpers(execution, placement);
  if (const auto left = unclaimed_.find(placement.agent); left != unclaimed_.end()) {
    left->second.Take(placement.grant);
  }
  return {.placement = std::move(placement)};
}

void Placer::HoldClaim(const Execution& execution, const Agent& agent) {
  claims_[&execution] = &agent;
  std::optional<Timeline::Slot> slot =
      Timeline(agent, now_).Earliest([&](const FreeResources& available, absl::Time) {
        return Grant(execution, *execution.need_queue, agent, available);
      });
  if (!slot) return;
  if (agent.node) HoldQuota(execution, agent, slot->grant);
  reservations_[&agent].push_back(
      {.execution = &execution, .slot = *std::move(slot), .is_claim = true});
}

bool Placer::IsBeingCleared(const Agent& agent) const {
  const auto found = reservations_.find(&agent);
  return found != reservations_.end() &&
         absl::c_any_of(found->second, [](const Reservation& held) { return held.is_claim; });
}

Placer::Decision Placer::DecideClaimant(const Execution& execution) {
  const Agent& claimed = *claims_.at(&execution);
  std::erase_if(reservations_[&claimed],
                [&execution](const Reservation& held) { return held.execution == &execution; });
  std::erase_if(quota_holds_,
                [&execution](const auto& hold) { return hold.second.execution == &execution; });
  std::optional<Placement> placement = BestNow(execution, *execution.need_queue);
  if (!placement) {
    HoldClaim(execution, claimed);
    return {};
  }
  if (placement->agent == &claimed) placement->reason = "less urgent jobs were preempted for it";
  return Take(execution, *std::move(placement));
}

absl::Time Placer::SoonestStart(const Execution& execution, const NeedQueue& need_queue) const {
  const std::optional<Wait> wait = Soonest(execution, need_queue);
  return wait ? wait->slot.start : now_;
}

Placer::Decision Placer::Decide(const Execution& execution, const NeedQueue& need_queue) {
  if (claims_.contains(&execution)) return {};
  if (std::optional<Placement> placement = BestNow(execution, need_queue)) {
    if (placement->is_paced) return {.need_queue_is_stuck = true};
    std::optional<Wait> warmer;
    if (waiting_for_warmth_[&need_queue] < kLookAhead)
      warmer = WarmerSoon(execution, need_queue, *placement);
    if (!warmer) return Take(execution, *std::move(placement));
    ++waiting_for_warmth_[&need_queue];
    next_wake_ = std::min(next_wake_, warmer->give_up);
    reservations_[warmer->agent].push_back({&execution, std::move(warmer->slot), true});
    return {};
  }
  if (settings_.policies.reserve) unreserved_.emplace_back(&execution, &need_queue);
  return {.need_queue_is_stuck =
              !HasRoomFor(need_queue) || ++passed_over_[&need_queue] >= kLookAhead};
}

void Placer::ReserveHosts() {
  for (const auto& [execution, need_queue] : std::exchange(unreserved_, {})) {
    if (reserving_.contains(need_queue)) continue;
    if (std::optional<Wait> wait = Soonest(*execution, *need_queue)) {
      if (wait->agent->node) HoldQuota(*execution, *wait->agent, wait->slot.grant);
      reservations_[wait->agent].push_back({execution, std::move(wait->slot)});
      reserving_.insert(need_queue);
    }
  }
}

}  // namespace buildml::server
