#include "server/scheduler/victims.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "absl/algorithm/container.h"
#include "common/api/times.h"
#include "server/scheduler/pools.h"
#include "server/scheduler/preemption_rules.h"

namespace buildml::server {
namespace {

// A shorter wait is not worth stopping anything for.
constexpr absl::Duration kLeastWaitSpared = absl::Minutes(1);
// An attempt is stopped only if it loses no more than this many times the wait that is spared.
constexpr int kMostLossPerWait = 2;
// How many hosts a job's victims are sought on.
constexpr size_t kVictimHosts = 32;
// The work of trying one allocation, beside that of a step through the index.
constexpr int kWorkOfTry = 20;

VictimIndex::Group VictimGroupOf(const Execution& execution) {
  const records::PreemptionTerms& terms = execution.record.terms();
  return {!terms.background(), execution.spec().repository(), terms.priority()};
}

std::pair<absl::Time, ExecutionId> VictimKeyOf(const Execution& execution) {
  return {FromProto(execution.latest().start_time()), execution.id()};
}

}  // namespace

void VictimIndex::Add(Execution& execution, Agent& agent) {
  if (!execution.record.terms().repeatable()) return;
  groups_[VictimGroupOf(execution)][VictimKeyOf(execution)] = {&execution, &agent};
}

void VictimIndex::Remove(const Execution& execution) {
  if (!execution.record.terms().repeatable()) return;
  const auto group = groups_.find(VictimGroupOf(execution));
  if (group == groups_.end()) return;
  group->second.erase(VictimKeyOf(execution));
  if (group->second.empty()) groups_.erase(group);
}

VictimChooser::VictimChooser(const VictimIndex& index, Placer& placer, bool has_quotas,
                             absl::Time now)
    : index_(index), placer_(placer), now_(now) {
  if (!has_quotas) return;
  for (const auto& [group, entries] : index.groups()) {
    for (const auto& [key, entry] : entries) {
      if (!entry.execution->latest().preemption().empty()) {
        NoteVictim(*entry.execution);
      } else if (Quotas::IsBorrowed(*entry.execution)) {
        borrowed_.emplace(key, entry);
      }
    }
  }
}

std::map<std::string, std::vector<VictimIndex::Entry>> VictimChooser::Shortlist(
    const Execution& urgent, const NeedQueue& need_queue) {
  std::map<std::string, std::vector<VictimIndex::Entry>> by_host;
  const auto add = [&](const VictimIndex::Entries& entries, bool by_rank) {
    for (const auto& [key, entry] : entries) {
      if (++work_ >= kMostWork) return;
      Agent* const host = entry.agent->cluster == nullptr
                              ? entry.agent
                              : entry.agent->cluster->PodOf(entry.execution->latest().id()).seat;
      if (host == nullptr || (host->node && host->node->is_future)) continue;
      const Agent& agent = *host;
      if (!absl::c_linear_search(need_queue.cohorts, agent.index_slot.cohort) ||
          (by_host.size() == kVictimHosts && !by_host.contains(agent.name())) ||
          !MayBePreempted(*entry.execution) || Outranks(urgent, *entry.execution) != by_rank ||
          (!by_rank && !borrowing_.IsBorrowedFrom(urgent, *entry.execution))) {
        continue;
      }
      if (by_host.contains(agent.name()) ||
          (!placer_.IsBeingCleared(agent) && placer_.MayUse(urgent, need_queue, agent))) {
        by_host[agent.name()].push_back({entry.execution, host});
      }
    }
  };
  const auto& groups = index_.groups();
  const auto add_between = [&](const VictimIndex::Group& first, const VictimIndex::Group& end) {
    for (auto next = groups.lower_bound(first);
         next != groups.end() && next->first < end && !is_spent(); ++next) {
      add(next->second, true);
    }
  };
  constexpr int kLowest = std::numeric_limits<int>::min();
  const VictimIndex::Group own = VictimGroupOf(urgent);
  add(borrowed_, false);
  if (own.foreground) add_between({false, "", kLowest}, {true, "", kLowest});
  add_between({own.foreground, own.repository, kLowest}, own);
  return by_host;
}

std::optional<VictimChooser::Choice> VictimChooser::ChooseOn(
    const Execution& urgent, const NeedQueue& need_queue,
    const std::vector<VictimIndex::Entry>& candidates, absl::Duration most_loss) {
  Agent& agent = *candidates.front().agent;
  const auto loss_of = [&](const Execution* victim) {
    return TimeLostByStopping(*victim, agent.host(), now_);
  };
  const auto grant_of = [&](const Execution* victim) -> const v1::Grant& {
    return agent.allocations.at(victim->latest().id()).grant;
  };
  // A victim on a node frees its part of the quota too.
  FreeResources free_now = agent.available;
  if (agent.node) {
    if (agent.node->cluster->IsHeldUp()) return std::nullopt;
    agent.node->cluster->quota().Limit(free_now);
  }
  const auto fits = [&](const FreeResources& room) {
    work_ += kWorkOfTry;
    return placer_.Grant(urgent, need_queue, agent, room).has_value();
  };
  std::vector<Execution*> cheapest_first;
  for (const VictimIndex::Entry& entry : candidates) {
    if (loss_of(entry.execution) <= most_loss) {
      cheapest_first.push_back(entry.execution);
    } else {
      found_too_costly_ = true;
    }
  }
  absl::c_stable_sort(cheapest_first, [&](const Execution* a, const Execution* b) {
    return loss_of(a) < loss_of(b);
  });

  // Of the attempts that are only borrowed, keeps those that bring their owner down to its share.
  Borrowing after = borrowing_;
  std::vector<Execution*> allowed;
  for (Execution* const victim : cheapest_first) {
    if (!Outranks(urgent, *victim) && !after.IsBorrowedFrom(urgent, *victim)) continue;
    after.Expect(*victim, -1);
    allowed.push_back(victim);
  }

  FreeResources room = free_now;
  std::vector<Execution*> taken;
  bool has_room = false;
  for (auto next = allowed.begin(); next != allowed.end() && !has_room; ++next) {
    room.Give(grant_of(*next), agent.host());
    taken.push_back(*next);
    has_room = fits(room);
  }
  if (!has_room) return std::nullopt;
  // Spares each attempt that the job can do without, the costliest first.
  Choice choice = {.agent = &agent};
  for (auto victim = taken.rbegin(); victim != taken.rend(); ++victim) {
    FreeResources without = room;
    without.Take(grant_of(*victim));
    if (fits(without)) {
      room = std::move(without);
    } else {
      choice.victims.push_back(*victim);
      choice.loss += loss_of(*victim);
    }
  }
  // A node that needs no victim only seems free, or is held for another job.
  if (agent.node && choice.victims.empty()) return std::nullopt;
  // One large attempt may lose less than several small ones together.
  for (Execution* const victim : cheapest_first) {
    if (loss_of(victim) >= choice.loss) break;
    room = free_now;
    room.Give(grant_of(victim), agent.host());
    if (fits(room)) return Choice{&agent, {victim}, loss_of(victim)};
  }
  return choice;
}

std::optional<VictimChooser::Choice> VictimChooser::Choose(const Execution& urgent,
                                                           const NeedQueue& need_queue) {
  work_ += kWorkOfTry;
  if (IsForkScope(urgent.spec().scope()) || !borrowing_.FitsShares(urgent)) return std::nullopt;
  const auto by_host = Shortlist(urgent, need_queue);
  if (by_host.empty()) return std::nullopt;
  work_ += kWorkOfTry * static_cast<int>(kVictimHosts);
  // With room already, the job waits for something else: a warm host, or a job ahead of it.
  if (placer_.FitsNow(urgent, need_queue)) return std::nullopt;
  // A forecast can be wrong, or blind to the jobs ahead. A job that has waited long is therefore
  // taken to have as long to go.
  const absl::Duration wait = std::max(placer_.SoonestStart(urgent, need_queue) - now_,
                                       now_ - FromProto(urgent.record.queue_time()));
  if (wait < kLeastWaitSpared) {
    found_too_costly_ = true;
    return std::nullopt;
  }
  std::optional<Choice> best;
  std::pair<bool, absl::Duration> best_cost;
  for (const auto& [name, candidates] : by_host) {
    std::optional<Choice> choice =
        ChooseOn(urgent, need_queue, candidates, wait * kMostLossPerWait);
    if (!choice) continue;
    // As in placement, a host with accelerators comes last for a job that uses none.
    const std::pair cost(!need_queue.need.wants_devices() && choice->agent->HasWorkingDevices(),
                         choice->loss + Forecast::Of(urgent, *choice->agent).time);
    if (!best || cost < best_cost) {
      best = std::move(choice);
      best_cost = cost;
    }
  }
  return best;
}

}  // namespace buildml::server
