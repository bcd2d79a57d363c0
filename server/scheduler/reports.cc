// The part of Executions that takes in what agents say of their attempts, and what they leave out.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/cluster_limits.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/host_faults.h"

namespace buildml::server {
namespace {

// An orphan is an attempt that an agent runs but the server does not want. Once an agent has this
// many allocations, further orphans are given none.
constexpr size_t kMostAllocationsForOrphans = 1024;
constexpr size_t kMostAllocationsForOrphanPods = 10'000;

// The allocation that an agent reports, cut to what its host has.
v1::Grant WithinHost(const v1::Grant& claimed, const v1::Host& host) {
  const auto within = [](int64_t amount, int64_t all) {
    return std::max<int64_t>(std::min(amount, all), 0);
  };
  v1::Grant grant;
  grant.set_millicpus(within(claimed.millicpus(), host.millicpus()));
  grant.set_memory_bytes(within(claimed.memory_bytes(), host.memory_bytes()));
  grant.set_disk_bytes(within(claimed.disk_bytes(), host.disk_bytes()));
  for (const v1::Device& device : host.devices()) {
    if (absl::c_linear_search(claimed.device_ids(), device.id())) grant.add_device_ids(device.id());
  }
  return grant;
}

// Records whether the attempt is paused for a shell. Returns whether the attempt changed.
bool NoteHold(v1::Attempt& attempt, const v1::AttemptReport& report, absl::Time now) {
  const bool was_held = attempt.has_hold_end_time();
  if (!report.has_hold_time_left()) {
    attempt.clear_hold_end_time();
    return was_held;
  }
  // Keeps the end time of a hold that is under way: a report repeated on a new stream still carries
  // the time that was left when it was first made.
  if (was_held && FromProto(attempt.hold_end_time()) > now) return false;
  const absl::Duration left =
      std::clamp(FromProto(report.hold_time_left()), absl::ZeroDuration(), absl::Hours(24 * 365));
  *attempt.mutable_hold_end_time() = ToProto(now + left);
  return true;
}

// Whether the agent could still be given a job of this need. A cluster's nodes come and go, so only
// its pool counts.
bool StillFits(const HostRequirements& need, const Agent& agent) {
  if (agent.cluster != nullptr) return WhyPoolIsUnfit(need, agent.host()).empty();
  return WhyUnfit(need, agent.host()).empty();
}

// The attempt that was lost on this agent, if its work could still be used; otherwise null.
v1::Attempt* FindLost(Execution& execution, const Agent& agent, const std::string& attempt_id) {
  if (execution.ended()) return nullptr;
  for (v1::Attempt& attempt : *execution.record.mutable_attempts()) {
    if (attempt.id() == attempt_id && attempt.agent() == agent.name() &&
        execution.MayComeBack(attempt) &&
        StillFits(HostRequirements::Of(execution.spec()), agent)) {
      return &attempt;
    }
  }
  return nullptr;
}

}  // namespace

Execution* Executions::Running(ExecutionId id, const Agent& agent, const std::string& attempt_id) {
  Execution* const execution = Find(id);
  const bool is_current = execution != nullptr && execution->placed() &&
                          execution->latest().id() == attempt_id &&
                          execution->latest().agent() == agent.name();
  return is_current ? execution : nullptr;
}

void Executions::OnReport(Agent& agent, const v1::AttemptReport& report, absl::Time now) {
  if (agent.helpers.contains(report.attempt_id())) return helpers_.OnReport(agent, report, now);
  const bool ended = report.phase() == v1::ATTEMPT_PHASE_ENDED;
  // Finds the execution through the server's own allocation, not the id in the report, so that a
  // wrong id cannot free an allocation and leave its execution placed.
  const auto allocation = agent.allocations.find(report.attempt_id());
  Execution* const execution =
      allocation == agent.allocations.end()
          ? nullptr
          : Running(allocation->second.execution, agent, allocation->first);
  if (execution != nullptr) NotePod(*execution, agent, report);
  if (ended) {
    fleet_.ReleaseAllocation(agent, report.attempt_id());
    fleet_.OrdersFor(agent).add_forget(report.attempt_id());
  }
  if (execution == nullptr) return OnStaleReport(agent, report, now);
  if (ended) {
    // A machine that is shutting down fails its jobs through no fault of its own.
    Agent* const host = fleet_.FindHost(HostNameOf(execution->latest()));
    if (host != nullptr && agent.host().going_away().empty() &&
        execution->latest().pod().disruption().empty()) {
      fleet_.NoteOutcome(*host, report.outcome(), now);
    }
    if (Succeeded(report.outcome())) {
      for (const v1::Attempt* fault : FaultsProvenBySuccess(*execution, fleet_)) {
        fleet_.NoteProvenFault(*fault, now);
      }
    }
    return EndAttempt(*execution, AsInterrupted(*execution, agent, report.outcome()), now);
  }
  v1::Attempt& attempt = execution->latest();
  if (execution->record.stopping()) {
    fleet_.OrdersFor(agent).add_stop(report.attempt_id());
  } else if (!attempt.preemption().empty() && report.phase() < v1::ATTEMPT_PHASE_UPLOADING) {
    OrderStop(agent, report.attempt_id(), attempt.preemption());
  }
  const bool has_new_phase =
      report.phase() > attempt.phase() && report.phase() < v1::ATTEMPT_PHASE_ENDED;
  if (has_new_phase) attempt.set_phase(report.phase());
  if (!report.steps().empty()) *attempt.mutable_steps() = report.steps();
  if (has_new_phase || !report.steps().empty()) {
    if (new_phases_.empty()) phases_due_ = now + settings_.phase_delay;
    new_phases_.insert(execution->id());
  }
  if (NoteHold(attempt, report, now)) Touch(*execution);
  if (!attempt.pod().disruption().empty()) HandBackAttempt(*execution, agent, now);
}

void Executions::StorePhases(absl::Time now) {
  if (now < phases_due_) return;
  phases_due_ = absl::InfiniteFuture();
  for (const ExecutionId id : std::exchange(new_phases_, {})) Touch(executions_.at(id));
}

// Handles a report on an attempt that the server has given up on or does not know. A late success
// is accepted, and a lost attempt that nothing has replaced goes on; any other that still runs is
// stopped.
void Executions::OnStaleReport(Agent& agent, const v1::AttemptReport& report, absl::Time now) {
  Execution* const execution = Find(ExecutionId{report.execution_id()});
  v1::Attempt* const lost =
      execution == nullptr ? nullptr : FindLost(*execution, agent, report.attempt_id());
  if (report.phase() == v1::ATTEMPT_PHASE_ENDED) {
    if (lost != nullptr && Succeeded(report.outcome())) {
      AcceptLateSuccess(*execution, *lost, report.outcome(), now);
    }
  } else if (lost != nullptr && lost == &execution->latest()) {
    Readopt(*execution, agent, report, now);
  } else {
    StopOrphan(agent, report, now);
  }
}

void Executions::AcceptLateSuccess(Execution& execution, v1::Attempt& lost,
                                   const v1::Outcome& outcome, absl::Time now) {
  *lost.mutable_outcome() = OutcomeForAttempt(outcome);
  if (execution.placed()) {
    fleet_.OrdersFor(*fleet_.Find(execution.latest().agent())).add_stop(execution.latest().id());
    CloseAttempt(execution,
                 Failure(v1::FAILURE_KIND_CANCELLED, "an earlier attempt's result arrived"), now);
  } else {
    queue_.Remove(execution);
  }
  End(execution, outcome, lost.id(), now);
}

// Takes the execution's latest attempt back as running, when it was counted as lost but its agent
// reports it before a retry has started.
void Executions::Readopt(Execution& execution, Agent& agent, const v1::AttemptReport& report,
                         absl::Time now) {
  queue_.Remove(execution);
  v1::Attempt& attempt = execution.latest();
  attempt.set_phase(
      std::clamp(report.phase(), v1::ATTEMPT_PHASE_SETUP, v1::ATTEMPT_PHASE_UPLOADING));
  NoteHold(attempt, report, now);
  *attempt.mutable_steps() = report.steps();
  attempt.clear_outcome();
  attempt.clear_end_time();
  Occupy(execution, agent);
  NotePod(execution, agent, report);
  Touch(execution);
}

// Orders the agent to stop an attempt that no execution wants. The attempt is given an allocation
// until it has stopped, so that its resources are not handed out twice.
void Executions::StopOrphan(Agent& agent, const v1::AttemptReport& report, absl::Time now) {
  const bool is_pod = agent.cluster != nullptr;
  const size_t most = is_pod ? kMostAllocationsForOrphanPods : kMostAllocationsForOrphans;
  if (!agent.allocations.contains(report.attempt_id()) && agent.allocations.size() < most) {
    fleet_.AddAllocation(
        agent, report.attempt_id(),
        {.job = "(being stopped)",
         .grant = is_pod ? BoundPodGrant(report.grant()) : WithinHost(report.grant(), agent.host()),
         .expected_end = now});
  }
  if (is_pod && report.has_pod() && agent.allocations.contains(report.attempt_id())) {
    v1::PodStatus status;
    MergePodStatus(report.pod(), status);
    fleet_.NotePod(agent, report.attempt_id(), status, "");
  }
  fleet_.OrdersFor(agent).add_stop(report.attempt_id());
}

void Executions::OnUnreported(Agent& agent, const std::set<std::string>& reported, absl::Time now) {
  const std::string why = absl::StrCat("agent ", agent.name(), " came back without the attempt");
  helpers_.Lose(agent, reported, why, now);
  // Works out what the reported attempts leave free, so that an unreported one is sent again only
  // if it still fits. The agent may be running attempts that the server did not know of when it
  // made its allocations: another agent had the same name, or the database was restored.
  FreeResources available = agent.BesideHelpers(FreeResources::Of(agent.host()));
  for (const auto& [id, allocation] : agent.allocations) {
    if (reported.contains(id)) available.Take(allocation.grant);
  }
  for (const auto& [id, allocation] : std::map(agent.allocations)) {
    if (reported.contains(id)) continue;
    Execution* const execution = Running(allocation.execution, agent, id);
    if (execution != nullptr && !execution->record.stopping() &&
        execution->latest().preemption().empty() &&
        execution->latest().phase() == v1::ATTEMPT_PHASE_ASSIGNED &&
        // Kubernetes never gives a node's room out twice.
        (agent.cluster != nullptr
             ? allocation.grant.has_pod()
             : !allocation.grant.has_pod() && available.Has(allocation.grant))) {
      available.Take(allocation.grant);
      if (execution->latest().has_pod()) {
        execution->latest().clear_pod();
        fleet_.NotePod(agent, id, v1::PodStatus(), "");
        Touch(*execution);
      }
      SendStart(*execution, agent);
    } else {
      Lose(agent, id, why, now);
    }
  }
}

void Executions::LoseAttempts(Agent& agent, const std::string& why, absl::Time now) {
  helpers_.Lose(agent, {}, why, now);
  while (!agent.allocations.empty())
    Lose(agent, std::string(agent.allocations.begin()->first), why, now);
}

void Executions::OnLeaseEnded(Agent& agent, const std::string& why, absl::Time now) {
  if (!agent.host().has_cluster() || agent.host().ephemeral()) return LoseAttempts(agent, why, now);
  for (const auto& [id, allocation] : std::map(agent.allocations)) {
    const Execution* const execution = Running(allocation.execution, agent, id);
    if (execution == nullptr || !execution->has_pod()) Lose(agent, id, why, now);
  }
}

void Executions::Disown(const std::string& agent) {
  auto entry = lost_on_.lower_bound({agent, ExecutionId{}});
  for (; entry != lost_on_.end() && entry->first == agent; entry = lost_on_.erase(entry)) {
    Execution& execution = executions_.at(entry->second);
    if (execution.ended()) continue;
    for (v1::Attempt& attempt : *execution.record.mutable_attempts()) {
      if (attempt.agent() != agent || !execution.MayComeBack(attempt)) continue;
      execution.Disown(attempt);
      Touch(execution);
    }
  }
}

void Executions::Lose(Agent& agent, const std::string& attempt_id, const std::string& why,
                      absl::Time now) {
  Execution* const execution =
      Running(agent.allocations.at(attempt_id).execution, agent, attempt_id);
  fleet_.ReleaseAllocation(agent, attempt_id);
  if (execution == nullptr) return;
  EndAttempt(*execution,
             AsInterrupted(*execution, agent, Failure(v1::FAILURE_KIND_AGENT_LOST, why)), now);
}

}  // namespace buildml::server
