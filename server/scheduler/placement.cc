#include "server/scheduler/placement.h"

#include <algorithm>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/times.h"
#include "server/scheduler/history.h"

namespace buildml::server {
namespace {

// How far down a line a pass looks for a job that can fill in.
constexpr int kLookAhead = 16;
// Forecasts are not exact enough to wait for a smaller gain.
constexpr absl::Duration kLeastWarmGain = absl::Seconds(5);

bool MetHostFault(const v1::Attempt& attempt) {
  return attempt.outcome().failure() == v1::FAILURE_KIND_HOST_FAULT;
}

bool FaultedOn(const Execution& execution, const Agent& agent) {
  return absl::c_any_of(execution.record.attempts(), [&agent](const v1::Attempt& attempt) {
    return attempt.agent() == agent.name() && MetHostFault(attempt);
  });
}

bool HasUntriedHost(const Execution& execution, const Line& line) {
  return absl::c_any_of(line.pools, [&](const Pool* pool) {
    return absl::c_any_of(pool->members, [&](const auto& member) {
      return !FaultedOn(execution, *member.second) && member.second->Obstacle(line.need).empty();
    });
  });
}

// Whether the execution has a host without accelerators to wait for. A retry after a host fault
// may have none, whatever the rest of its line has.
bool HasPlainHost(const Execution& execution, const Line& line) {
  return line.has_plain_host && absl::c_none_of(execution.record.attempts(), MetHostFault);
}

// What jobs without devices may hold on an accelerator host: what leaves every device a CPU, or as
// much as a job has ever wanted with one. That is cut to half the host while they have other hosts,
// and raised to half when they have none.
Share GuestAllowance(const Agent& agent, bool have_other_hosts) {
  const v1::Host& host = agent.host();
  const auto allowance = [&](int64_t all, int64_t per_device) {
    const int64_t spare = all - per_device * host.devices_size();
    return have_other_hosts ? std::min(spare, all / 2) : std::max(spare, all / 2);
  };
  return {allowance(host.millicpus(), std::max<int64_t>(agent.record.millicpus_per_device(), 1000)),
          Bytes(allowance(host.memory_bytes(), agent.record.memory_bytes_per_device()))};
}

}  // namespace

bool Placer::IsGuest(const Execution& execution, const Agent& agent) const {
  return settings_.policies.spare_accelerators && !execution.demand.need.wants_devices() &&
         agent.HasWorkingDevices();
}

bool Placer::MayUse(const Execution& execution, const Line& line, const Agent& agent) const {
  return agent.Obstacle(line.need).empty() &&
         !(FaultedOn(execution, agent) && HasUntriedHost(execution, line));
}

std::optional<v1::Grant> Placer::Grant(const Execution& execution, const Line& line,
                                       const Agent& agent, Room room) const {
  if (IsGuest(execution, agent)) {
    const bool has_others = HasPlainHost(execution, line);
    const Share allowance = GuestAllowance(agent, has_others);
    Room idle = Room::Of(agent.host());
    idle.LimitGuests(allowance);
    // A job that is too big for the allowance and has no other host must still run.
    if (has_others || TryGrant(execution.demand, agent.host(), idle)) room.LimitGuests(allowance);
  }
  return TryGrant(execution.demand, agent.host(), room);
}

// A job without devices never holds a host against one that wants them, unless the two compete
// for the whole host.
bool Placer::Binds(const Reservation& reservation, const Execution& execution) const {
  const Timeline::Slot& slot = reservation.slot;
  const bool is_large = slot.grant.millicpus() > slot.spare.free.millicpus ||
                        Bytes(slot.grant.memory_bytes()) > slot.spare.free.memory;
  return !settings_.policies.spare_accelerators || !execution.demand.need.wants_devices() ||
         reservation.holder->demand.need.wants_devices() || is_large;
}

const Placer::Reservation* Placer::ReservationAgainst(const Execution& execution,
                                                      const Agent& agent) const {
  const auto found = reservations_.find(&agent);
  if (found == reservations_.end()) return nullptr;
  const auto binding = absl::c_find_if(
      found->second, [&](const Reservation& held) { return Binds(held, execution); });
  return binding == found->second.end() ? nullptr : &*binding;
}

std::pair<const Agent*, const Placer::Reservation*> Placer::ReservationOf(
    const Execution& execution) const {
  for (const auto& [agent, reservations] : reservations_) {
    for (const Reservation& reservation : reservations) {
      if (reservation.holder == &execution) return {agent, &reservation};
    }
  }
  return {};
}

std::optional<absl::Time> Placer::HeldStart(const Execution& execution) const {
  const Reservation* const own = ReservationOf(execution).second;
  return own == nullptr ? std::nullopt : std::optional(own->slot.start);
}

bool Placer::EndsBefore(const Forecast& forecast, const Reservation& reservation) const {
  return forecast.learned && now_ + forecast.time <= reservation.slot.start;
}

std::optional<Placement> Placer::TryNow(const Execution& execution, const Line& line,
                                        Agent& agent) const {
  Placement placement = {.agent = &agent, .forecast = Forecast::Of(execution, agent)};
  Room room = agent.room;
  if (const auto found = reservations_.find(&agent); found != reservations_.end()) {
    for (const Reservation& reservation : found->second) {
      if (!Binds(reservation, execution)) continue;
      if (!settings_.policies.backfill) return std::nullopt;
      if (!EndsBefore(placement.forecast, reservation)) room.Intersect(reservation.slot.spare);
    }
  }
  std::optional<v1::Grant> grant = Grant(execution, line, agent, std::move(room));
  if (!grant) return std::nullopt;
  placement.grant = *std::move(grant);
  return placement;
}

std::optional<Placement> Placer::BestNow(const Execution& execution, const Line& line,
                                         bool& saw_room) const {
  // Lower is better. Device jobs are packed tight, to keep whole hosts free for large ones; other
  // jobs are spread out, because they share a host's disk and network.
  const auto score = [&](const Placement& placement) {
    const Agent& agent = *placement.agent;
    const Forecast forecast = settings_.policies.prefer_warm ? placement.forecast : Forecast();
    return std::tuple(IsGuest(execution, agent), forecast.time, -forecast.freshness,
                      line.need.wants_devices() ? agent.room.devices.size() : agent.holds.size());
  };
  Demand least = {.need = line.need};
  std::optional<Placement> best;
  int choices = 0;
  for (const Pool* pool : line.pools) {
    for (const auto& [name, agent] : pool->open) {
      if (!TryGrant(least, agent->host(), agent->room)) continue;
      saw_room = true;
      if (!MayUse(execution, line, *agent)) continue;
      std::optional<Placement> placement = TryNow(execution, line, *agent);
      if (!placement) continue;
      ++choices;
      if (!best || score(*placement) < score(*best)) best = std::move(placement);
    }
  }
  if (best) {
    best->reason = choices == 1 ? "it was the only host with room"
                                : absl::StrCat("it was the best of ", choices, " hosts with room");
  }
  return best;
}

std::optional<Placer::Wait> Placer::WarmerSoon(const Execution& execution, const Line& line,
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
  for (const Pool* pool : line.pools) {
    for (const auto& [name, member] : pool->members) {
      const Agent& agent = *member;
      if (agent.holds.empty() || IsGuest(execution, agent) || !MayUse(execution, line, agent) ||
          ReservationAgainst(execution, agent) != nullptr) {
        continue;
      }
      const Forecast idle = Forecast::Of(execution, agent, absl::InfiniteFuture());
      if (now_ + idle.time >= best_end) continue;
      std::optional<Timeline::Slot> slot =
          Timeline(agent, now_).Earliest([&](const Room& room, absl::Time at) {
            const bool ready = Forecast::Of(execution, agent, at).warm == idle.warm;
            return ready ? Grant(execution, line, agent, room) : std::nullopt;
          });
      // If the host is late, the job gives up once the wait has eaten what it stood to gain.
      const absl::Time give_up = queued + std::min(cold.time - idle.time, settings_.max_warm_wait);
      if (slot && slot->learned && slot->start < give_up && slot->start + idle.time < best_end) {
        best_end = slot->start + idle.time;
        best = Wait{&agent, *std::move(slot), give_up};
      }
    }
  }
  return best;
}

std::optional<Placer::Wait> Placer::Soonest(const Execution& execution, const Line& line) const {
  std::optional<Wait> best;
  for (const Pool* pool : line.pools) {
    for (const auto& [name, member] : pool->members) {
      const Agent& agent = *member;
      const bool has_better_hosts = HasPlainHost(execution, line) && IsGuest(execution, agent);
      if (has_better_hosts || !MayUse(execution, line, agent) ||
          ReservationAgainst(execution, agent) != nullptr) {
        continue;
      }
      std::optional<Timeline::Slot> slot =
          Timeline(agent, now_).Earliest([&](const Room& room, absl::Time) {
            return Grant(execution, line, agent, room);
          });
      if (!slot) continue;
      // Among hosts whose attempts are overdue, stay with the one that has drained furthest.
      if (!best || std::pair(slot->start, agent.holds.size()) <
                       std::pair(best->slot.start, best->agent->holds.size())) {
        best = Wait{&agent, *std::move(slot)};
      }
    }
  }
  return best;
}

// Takes a placement out of the reservations it lives beside, and words its reason.
void Placer::Charge(const Execution& execution, Placement& placement) {
  const Agent& agent = *placement.agent;
  std::string& reason = placement.reason;
  if (const std::string held = placement.forecast.DescribeHoldings(execution.spec());
      !held.empty()) {
    absl::StrAppend(&reason, "; it holds ", held);
  }
  if (IsGuest(execution, agent)) {
    absl::StrAppend(&reason, "; no host without accelerators could take the job");
  }
  if (const Reservation* held = ReservationAgainst(execution, agent)) {
    absl::StrAppend(&reason, "; the job fills in while ", held->holder->plan->job(), " waits");
  }
  if (const std::string eased = DescribeEasing(execution.record.profile(), placement.grant);
      !eased.empty()) {
    absl::StrAppend(&reason, "; it runs ", eased, " after running out of memory");
  }
  for (Reservation& reservation : reservations_[&agent]) {
    if (!EndsBefore(placement.forecast, reservation)) reservation.slot.spare.Take(placement.grant);
  }
}

Placer::Decision Placer::Decide(const Execution& execution, const Line& line) {
  bool saw_room = false;
  if (std::optional<Placement> placement = BestNow(execution, line, saw_room)) {
    std::optional<Wait> warmer = WarmerSoon(execution, line, *placement);
    if (!warmer) {
      Charge(execution, *placement);
      return {.placement = std::move(placement)};
    }
    next_wake_ = std::min(next_wake_, warmer->give_up);
    reservations_[warmer->agent].push_back({&execution, std::move(warmer->slot), true});
    return {};
  }
  if (settings_.policies.reserve && !reserving_.contains(&line)) {
    if (std::optional<Wait> wait = Soonest(execution, line)) {
      reservations_[wait->agent].push_back({&execution, std::move(wait->slot)});
      reserving_.insert(&line);
    }
  }
  return {.line_is_stuck = !saw_room || ++passed_over_[&line] >= kLookAhead};
}

std::string Placer::WhyNot(const Execution& execution, const Line& line, const Agent& agent) const {
  if (!MayUse(execution, line, agent)) return "an earlier attempt met a host fault there";
  const auto [awaited, own] = ReservationOf(execution);
  const std::string shortfall = Shortfall(execution.demand, agent.host(), agent.room);
  if (own != nullptr && awaited == &agent) {
    return absl::StrCat(own->for_warmth ? "it is warm, and " : "", "it is held for this job",
                        shortfall.empty() ? "" : "; ", shortfall);
  }
  if (!shortfall.empty()) return absl::StrCat("it is busy: ", shortfall);
  if (!Grant(execution, line, agent, agent.room)) {
    return "its free CPUs and memory are kept for jobs that use its accelerators";
  }
  if (own != nullptr && own->for_warmth) {
    return absl::StrCat("it is cold, and waiting for ", awaited->name(), " should finish sooner");
  }
  if (const Reservation* held = ReservationAgainst(execution, agent)) {
    return absl::StrCat("it is held for ", held->holder->plan->job(), " of run ",
                        held->holder->plan->run_id());
  }
  return "jobs ahead in the queue come first";
}

}  // namespace buildml::server
