// The part of Executions that stops attempts whose jobs go on: for a more urgent job, or because
// their machine is going away.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/interruptions.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/host_faults.h"
#include "server/scheduler/preemption_rules.h"

namespace buildml::server {
namespace {

// The least time between two searches for victims, which keeps their cost off a busy loop.
constexpr absl::Duration kSearchInterval = absl::Seconds(1);
// How soon a search is repeated for jobs whose wait was too short to justify the loss.
constexpr absl::Duration kSearchAgainAfter = absl::Seconds(30);
// How many jobs of a NeedQueue a search goes past without finding victims.
constexpr int kMostFruitlessJobs = 16;
// The most jobs that attempts are being stopped for at once. Every pass of placement tries each.
constexpr size_t kMostClaims = 64;
// The most Pods of an execution that may end unstarted, through Kubernetes, at no cost in retries.
constexpr int kMostUnstartedPods = 8;

bool IsGoingAway(const Execution& execution, const Agent& agent) {
  return !agent.host().going_away().empty() || !execution.latest().pod().disruption().empty();
}

bool MayStartAnotherPod(const Execution& execution) {
  const auto ended_unstarted = [](const v1::Attempt& attempt) {
    return attempt.pod().never_started() && attempt.has_outcome();
  };
  return absl::c_count_if(execution.record.attempts(), ended_unstarted) < kMostUnstartedPods;
}

v1::Outcome HandedBack(const Execution& execution, const Agent& agent) {
  if (const std::string& why = execution.latest().pod().disruption(); !why.empty()) {
    return Failure(v1::FAILURE_KIND_HANDED_BACK,
                   "handed back, as the cluster is taking its Pod away: " + why);
  }
  return Failure(v1::FAILURE_KIND_HANDED_BACK,
                 "handed back, as its machine is going away: " + agent.host().going_away());
}

}  // namespace

void Executions::SetTerms(Execution& execution, records::PreemptionTerms terms) {
  if (execution.placed()) victims_.Remove(execution);
  *execution.record.mutable_terms() = std::move(terms);
  if (execution.placed()) victims_.Add(execution, *fleet_.Find(execution.latest().agent()));
  changed_.insert(execution.id());
}

void Executions::Join(Execution& execution, const std::string& scope,
                      const records::ExecutionRecord& joining, absl::Time now) {
  if (execution.ended()) return;
  records::ExecutionRecord& record = execution.record;
  const records::PreemptionTerms terms = JoinTerms(execution, scope, joining.terms());
  const bool is_promoted = record.terms().background() && !terms.background();
  if (terms.SerializeAsString() != record.terms().SerializeAsString()) SetTerms(execution, terms);
  highest_priority_ = std::max(highest_priority_, terms.priority());
  if (!is_promoted && joining.priority() <= record.priority()) return;
  const NeedQueue* const need_queue = execution.need_queue;
  if (need_queue != nullptr) queue_.Remove(execution);
  record.set_priority(std::max(record.priority(), joining.priority()));
  if (is_promoted && FromProto(joining.rank_time()) < FromProto(record.rank_time())) {
    *record.mutable_rank_time() = joining.rank_time();
  }
  if (need_queue != nullptr) queue_.Add(execution, need_queue->need, now);
  changed_.insert(execution.id());
}

void Executions::OnShell(const std::string& attempt_id) {
  const Execution* const entered = FindAttempt(attempt_id);
  if (entered == nullptr || !entered->record.terms().repeatable()) return;
  records::PreemptionTerms terms = entered->record.terms();
  terms.set_repeatable(false);
  terms.set_why_not_repeatable("somebody has opened a shell in it");
  SetTerms(*Find(entered->id()), std::move(terms));
}

void Executions::OrderStop(const Agent& agent, const std::string& attempt_id,
                           const std::string& reason) {
  v1::AttachResponse& orders = fleet_.OrdersFor(agent);
  orders.add_stop(attempt_id);
  (*orders.mutable_stop_reasons())[attempt_id] = reason;
}

void Executions::Preempt(absl::Time now) {
  std::erase_if(claims_,
                [this](const auto& claim) { return HasLapsed(claim.first, claim.second); });
  if (queue_.size() == 0) highest_priority_ = 0;
  if (!settings_.policies.preempt || queue_.size() == 0 ||
      (!victims_.has_background() && highest_priority_ == 0 && !quotas_.limits_compute())) {
    search_wake_ = absl::InfiniteFuture();
    return;
  }
  // Dispatch has more to place, and runs again at once.
  if (warm_wake_ <= now) return;
  if (now >= last_search_ && now < last_search_ + kSearchInterval) {
    search_wake_ = last_search_ + kSearchInterval;
    return;
  }
  last_search_ = now;
  Placer placer(settings_, fleet_, now);
  VictimChooser chooser(victims_, placer, quotas_.limits_compute(), now);
  for (const Execution* const claimant : HoldClaims(placer, now)) chooser.NoteClaimant(*claimant);
  std::map<const NeedQueue*, int> fruitless;
  Queue::Walk walk(queue_, usage_, now);
  while (claims_.size() < kMostClaims && !chooser.is_spent()) {
    const Execution* const urgent = walk.Next();
    if (urgent == nullptr || walk.borrows()) break;
    if (claims_.contains(urgent->id()) || pacer_.MustWait(*urgent)) continue;
    const std::optional<VictimChooser::Choice> choice = chooser.Choose(*urgent, walk.need_queue());
    if (!choice) {
      if (++fruitless[&walk.need_queue()] == kMostFruitlessJobs) walk.SkipNeedQueue();
      continue;
    }
    for (Execution* const victim : choice->victims) {
      StopFor(*urgent, *victim, *choice->agent, now);
      chooser.NoteVictim(*victim);
    }
    chooser.NoteClaimant(*urgent);
    placer.HoldClaim(*urgent, *choice->agent);
  }
  search_wake_ = chooser.should_look_again() ? now + kSearchAgainAfter : absl::InfiniteFuture();
}

void Executions::StopFor(const Execution& urgent, Execution& victim, Agent& host, absl::Time now) {
  Agent& agent = host.owner();
  v1::Attempt& attempt = victim.latest();
  attempt.set_preemption(
      absl::StrCat("preempted for ", NameFor(victim, urgent, true),
                   Outranks(urgent, victim) ? "" : ", as its room was borrowed beyond a quota"));
  victim.record.set_preempted_for(urgent.record.id());
  victim.record.set_preemptions(victim.record.preemptions() + 1);
  // The victim queues again as if it were submitted now with the urgent job's priority, or a stream
  // of such jobs would keep it waiting for ever.
  if (const int priority = urgent.record.terms().priority(); priority > victim.record.priority()) {
    victim.record.set_priority(priority);
    *victim.record.mutable_rank_time() =
        ToProto(std::max(now, FromProto(victim.record.rank_time())));
  }
  claims_[urgent.id()] = host.name();
  helpers_.Dismiss(victim, now);
  Allocation ending = agent.allocations.at(attempt.id());
  ending.expected_end = now;
  fleet_.AddAllocation(agent, attempt.id(), std::move(ending));
  OrderStop(agent, attempt.id(), attempt.preemption());
  Touch(victim);
}

// Whether the room on `host` need no longer be kept for the execution: it waits no more, the host
// has left service, or all that was to stop there has gone. A host that is only away keeps its
// claim, as every host is after a restart.
bool Executions::HasLapsed(ExecutionId claimant, const std::string& host) {
  const Execution* const execution = Find(claimant);
  const Agent* const agent = fleet_.FindHost(host);
  if (execution == nullptr || !execution->queued() || agent == nullptr ||
      (agent->online && !agent->InService())) {
    return true;
  }
  const auto is_victim = [&](const auto& entry) {
    const Execution* const running = FindAttempt(entry.first);
    return running != nullptr && running->record.preempted_for() == Raw(claimant);
  };
  return absl::c_none_of(agent->allocations, is_victim) && !agent->IsStoppingHelpers();
}

std::vector<Execution*> Executions::HoldClaims(Placer& placer, absl::Time now) {
  std::vector<Execution*> claimants;
  for (const auto& [id, host] : claims_) {
    Execution* const execution = Find(id);
    const Agent* const agent = fleet_.FindHost(host);
    if (execution == nullptr || !execution->queued() || agent == nullptr) continue;
    // The claim's host may have joined again as a cluster.
    if (agent->cluster != nullptr) continue;
    if (Quotas::Judge(*execution) == Standing::kCapped) continue;
    queue_.Refresh(*execution->need_queue, now);
    placer.HoldClaim(*execution, *agent);
    claimants.push_back(execution);
  }
  return claimants;
}

void Executions::PlaceClaimants(Placer& placer, absl::Time now) {
  for (Execution* const execution : HoldClaims(placer, now)) {
    // An earlier claimant may have taken the rest of the owner's cap.
    if (Quotas::Judge(*execution) == Standing::kCapped) continue;
    const Placer::Decision decision = placer.DecideClaimant(*execution);
    if (decision.host_to_clear != nullptr) {
      helpers_.Displace(*decision.host_to_clear, decision.room_for_helpers, now);
    }
    if (!decision.placement) continue;
    claims_.erase(execution->id());
    Start(*execution, *decision.placement, now);
    pacer_.OnStarted(*execution);
  }
}

void Executions::HandBack(Agent& agent, absl::Time now) {
  if (agent.host().going_away().empty()) return;
  for (const auto& [id, allocation] : agent.allocations) {
    Execution* const execution = Running(allocation.execution, agent, id);
    if (execution != nullptr) HandBackAttempt(*execution, agent, now);
  }
}

void Executions::HandBackAttempt(Execution& execution, const Agent& agent, absl::Time now) {
  if (!MayBeHandedBack(execution)) return;
  // An upload may yet end in time. A Pod's does not need its controller.
  if ((agent.online || agent.cluster != nullptr) &&
      execution.latest().phase() == v1::ATTEMPT_PHASE_UPLOADING) {
    // The phase is stored with the notice, as the reason why the attempt stays.
    if (new_phases_.erase(execution.id()) != 0) Touch(execution);
    return;
  }
  // The machine may never say that the attempt has stopped, so nothing waits for that. The
  // allocation stays until it does.
  const v1::Outcome outcome = HandedBack(execution, agent);
  OrderStop(agent, execution.latest().id(), outcome.message());
  EndAttempt(execution, outcome, now);
}

v1::Outcome Executions::AsInterrupted(const Execution& execution, const Agent& agent,
                                      v1::Outcome outcome) {
  // Only the server gives these kinds, since they are retried without limit.
  if (WasInterrupted(outcome)) outcome.set_failure(v1::FAILURE_KIND_AGENT_LOST);
  const bool was_cut_short = outcome.failure() == v1::FAILURE_KIND_CANCELLED ||
                             outcome.failure() == v1::FAILURE_KIND_AGENT_LOST;
  const std::string& preemption = execution.latest().preemption();
  if (was_cut_short && !preemption.empty() && !execution.record.stopping()) {
    outcome.MergeFrom(Failure(v1::FAILURE_KIND_PREEMPTED, preemption));
  } else if (outcome.failure() == v1::FAILURE_KIND_AGENT_LOST &&
             execution.latest().pod().never_started() && !execution.record.stopping()) {
    if (MayStartAnotherPod(execution)) {
      outcome.MergeFrom(Failure(v1::FAILURE_KIND_HANDED_BACK,
                                "handed back, as its Pod never started: " + outcome.message()));
    }
  } else if ((was_cut_short || MayBeHostsDoing(outcome)) && IsGoingAway(execution, agent) &&
             MayBeHandedBack(execution)) {
    outcome.MergeFrom(HandedBack(execution, agent));
  }
  return outcome;
}

}  // namespace buildml::server
