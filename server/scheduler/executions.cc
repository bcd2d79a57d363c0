#include "server/scheduler/executions.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "server/scheduler/history.h"

namespace buildml::server {
namespace {

// An agent with this many attempts gets no room set aside for more that the server does not know.
constexpr size_t kMostHoldsForStrays = 1024;
// Ends the message of a lost attempt whose result is no longer accepted.
constexpr char kDisowned[] = "; that agent is no longer known";

bool MayComeBack(const v1::Attempt& attempt) {
  return attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST &&
         !attempt.outcome().message().ends_with(kDisowned);
}

// What an agent says that it was granted, as far as that could be true.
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

int RetriesAllowed(const records::RetryRule& rule, v1::FailureKind kind) {
  switch (kind) {
    case v1::FAILURE_KIND_SCRIPT:
      return rule.script();
    case v1::FAILURE_KIND_OUT_OF_MEMORY:
      return rule.out_of_memory();
    case v1::FAILURE_KIND_TIME_LIMIT:
      return rule.time_limit();
    case v1::FAILURE_KIND_HOST_FAULT:
      return rule.host_fault();
    case v1::FAILURE_KIND_AGENT_LOST:
      return rule.agent_lost();
    default:
      // The job itself is at fault, as with a wheel check or the disk limit, and would fail again.
      return 0;
  }
}

// An attempt's record leaves the files and values to its execution.
v1::Outcome Summary(v1::Outcome outcome) {
  outcome.clear_outputs();
  outcome.clear_values();
  return outcome;
}

v1::Outcome Cancelled() { return Failure(v1::FAILURE_KIND_CANCELLED, "cancelled"); }

bool HasGrant(const Room& room, const v1::Grant& grant) {
  const auto is_free = [&room](const std::string& id) {
    return absl::c_any_of(room.devices, [&id](const v1::Device* d) { return d->id() == id; });
  };
  return grant.millicpus() <= room.free.millicpus &&
         Bytes(grant.memory_bytes()) <= std::max(room.free.memory, Bytes()) &&
         Bytes(grant.disk_bytes()) <= std::max(room.disk, Bytes()) &&
         absl::c_all_of(grant.device_ids(), is_free);
}

std::shared_ptr<const records::ExecutionPlan> WithoutParts(const records::ExecutionPlan& plan) {
  auto lean = std::make_shared<records::ExecutionPlan>(plan);
  // Clearing them would keep their memory.
  google::protobuf::RepeatedPtrField<v1::KeyPart>().Swap(lean->mutable_parts());
  return lean;
}

void FileByKey(std::multimap<absl::string_view, Execution*>& by_key, Execution& execution) {
  const std::string& key = execution.plan->key();
  if (!key.empty() && !execution.record.stopping()) by_key.emplace(key, &execution);
}

// Returns whether the attempt changed.
bool NoteHold(v1::Attempt& attempt, const v1::AttemptReport& report, absl::Time now) {
  const bool was_held = attempt.has_hold_end_time();
  if (!report.has_hold_time_left()) {
    attempt.clear_hold_end_time();
    return was_held;
  }
  // A report that is repeated on a new stream still has the time that was left when it was made.
  if (was_held && FromProto(attempt.hold_end_time()) > now) return false;
  const absl::Duration left =
      std::clamp(FromProto(report.hold_time_left()), absl::ZeroDuration(), absl::Hours(24 * 365));
  *attempt.mutable_hold_end_time() = ToProto(now + left);
  return true;
}

}  // namespace

Executions::Executions(const SchedulerSettings& settings, Fleet& fleet, IdMaker new_attempt_id,
                       Observer observer)
    : settings_(settings),
      fleet_(fleet),
      new_attempt_id_(std::move(new_attempt_id)),
      observer_(std::move(observer)),
      queue_(settings) {}

Execution* Executions::Find(ExecutionId id) {
  const auto found = executions_.find(id);
  return found == executions_.end() ? nullptr : &found->second;
}

const Execution* Executions::FindAttempt(const std::string& attempt_id) const {
  const auto found = by_attempt_.find(attempt_id);
  return found == by_attempt_.end() ? nullptr : found->second;
}

Execution* Executions::FindShared(const records::ExecutionPlan& plan) {
  for (auto [next, end] = by_key_.equal_range(plan.key()); next != end; ++next) {
    if (next->second->Serves(plan.spec())) return next->second;
  }
  return nullptr;
}

std::string Executions::WaitReason(const Execution& execution) {
  const std::string& problem = execution.line->problem;
  std::string reason = problem.empty() ? "waiting for a host with room" : problem;
  if (!execution.record.attempts().empty()) {
    const v1::Attempt& last = execution.latest();
    absl::StrAppend(&reason, "; attempt ", last.number(), " on ", last.agent(),
                    " ended with: ", last.outcome().message());
  }
  return reason;
}

Execution& Executions::Insert(std::shared_ptr<const records::ExecutionPlan> plan,
                              records::ExecutionRecord record) {
  Execution& execution = executions_[ExecutionId{record.id()}];
  execution.plan = std::move(plan);
  execution.record = std::move(record);
  FileByKey(by_key_, execution);
  return execution;
}

void Executions::Restore(std::shared_ptr<const records::ExecutionPlan> plan,
                         records::ExecutionRecord record, absl::Time now) {
  Execution& execution = Insert(std::move(plan), std::move(record));
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    if (MayComeBack(attempt)) lost_on_.emplace(attempt.agent(), execution.id());
  }
  if (!execution.placed()) {
    AddToQueue(execution, now).restored = true;
    return;
  }
  Agent* const agent = fleet_.Find(execution.latest().agent());
  BUILDML_CHECK(agent != nullptr);
  Occupy(execution, *agent);
}

Execution& Executions::Create(std::shared_ptr<const records::ExecutionPlan> plan,
                              records::ExecutionRecord record, absl::Time now) {
  const ExecutionId id{++last_id_};
  record.set_id(Raw(id));
  *record.mutable_queue_time() = ToProto(now);
  ForgetStaleLimits(*plan, *record.mutable_profile());
  Execution& execution = Insert(std::move(plan), std::move(record));
  Enqueue(execution, now);
  created_.insert(id);
  changed_.insert(id);
  return execution;
}

void Executions::RaisePriority(Execution& execution, int priority, absl::Time now) {
  if (execution.ended() || priority <= execution.record.priority()) return;
  if (execution.queued()) queue_.Remove(execution);
  execution.record.set_priority(priority);
  if (execution.queued()) queue_.Add(execution, now);
  changed_.insert(execution.id());
}

void Executions::Stop(Execution& execution, absl::Time now) {
  if (execution.ended() || execution.record.stopping()) return;
  if (execution.queued()) {
    queue_.Remove(execution);
    return End(execution, Cancelled(), "", now);
  }
  execution.record.set_stopping(true);
  Unshare(execution);
  changed_.insert(execution.id());
  const Agent& agent = *fleet_.Find(execution.latest().agent());
  fleet_.OrdersFor(agent).add_stop(execution.latest().id());
  // An absent agent is told when it comes back. Its hold stays until then.
  if (!agent.online) EndAttempt(execution, Cancelled(), now);
}

Execution* Executions::Running(ExecutionId id, const Agent& agent, const std::string& attempt_id) {
  Execution* const execution = Find(id);
  const bool is_current = execution != nullptr && execution->placed() &&
                          execution->latest().id() == attempt_id &&
                          execution->latest().agent() == agent.name();
  return is_current ? execution : nullptr;
}

void Executions::OnReport(Agent& agent, const v1::AttemptReport& report, absl::Time now) {
  const bool ended = report.phase() == v1::ATTEMPT_PHASE_ENDED;
  // By the server's own record, so that no report can free a hold and leave its execution placed.
  const auto hold = agent.holds.find(report.attempt_id());
  Execution* const execution =
      hold == agent.holds.end() ? nullptr : Running(hold->second.execution, agent, hold->first);
  if (ended) {
    fleet_.ReleaseHold(agent, report.attempt_id());
    fleet_.OrdersFor(agent).add_forget(report.attempt_id());
  }
  if (execution == nullptr) return OnStaleReport(agent, report, now);
  if (ended) {
    fleet_.NoteOutcome(agent, report.outcome(), now);
    return EndAttempt(*execution, report.outcome(), now);
  }
  if (execution->record.stopping()) fleet_.OrdersFor(agent).add_stop(report.attempt_id());
  v1::Attempt& attempt = execution->latest();
  if (report.phase() > attempt.phase() && report.phase() < v1::ATTEMPT_PHASE_ENDED) {
    attempt.set_phase(report.phase());
    if (new_phases_.empty()) phases_due_ = now + settings_.phase_delay;
    new_phases_.insert(execution->id());
  }
  if (NoteHold(attempt, report, now)) Touch(*execution);
}

void Executions::StorePhases(absl::Time now) {
  if (now < phases_due_) return;
  phases_due_ = absl::InfiniteFuture();
  for (const ExecutionId id : std::exchange(new_phases_, {})) Touch(executions_.at(id));
}

// A report on an attempt that had been given up on. Its work is used if it still can be.
void Executions::OnStaleReport(Agent& agent, const v1::AttemptReport& report, absl::Time now) {
  Execution* const execution = Find(ExecutionId{report.execution_id()});
  v1::Attempt* lost = nullptr;
  if (execution != nullptr && !execution->ended()) {
    for (v1::Attempt& attempt : *execution->record.mutable_attempts()) {
      if (attempt.id() == report.attempt_id() && attempt.agent() == agent.name() &&
          MayComeBack(attempt) && Misfit(Need::Of(execution->spec()), agent.host()).empty()) {
        lost = &attempt;
      }
    }
  }
  if (report.phase() == v1::ATTEMPT_PHASE_ENDED) {
    if (lost == nullptr || !Succeeded(report.outcome())) return;
    *lost->mutable_outcome() = Summary(report.outcome());
    if (execution->placed()) {
      fleet_.OrdersFor(*fleet_.Find(execution->latest().agent()))
          .add_stop(execution->latest().id());
      CloseAttempt(*execution,
                   Failure(v1::FAILURE_KIND_CANCELLED, "an earlier attempt's result arrived"), now);
    } else {
      queue_.Remove(*execution);
    }
    return End(*execution, report.outcome(), report.attempt_id(), now);
  }
  if (lost != nullptr && lost == &execution->latest()) {
    queue_.Remove(*execution);
    lost->set_phase(
        std::clamp(report.phase(), v1::ATTEMPT_PHASE_SETUP, v1::ATTEMPT_PHASE_UPLOADING));
    NoteHold(*lost, report, now);
    lost->clear_outcome();
    lost->clear_end_time();
    Occupy(*execution, agent);
    return Touch(*execution);
  }
  if (!agent.holds.contains(report.attempt_id()) && agent.holds.size() < kMostHoldsForStrays) {
    fleet_.AddHold(agent, report.attempt_id(),
                   {.job = "(being stopped)",
                    .grant = WithinHost(report.grant(), agent.host()),
                    .expected_end = now});
  }
  fleet_.OrdersFor(agent).add_stop(report.attempt_id());
}

void Executions::OnUnreported(Agent& agent, const std::set<std::string>& reported, absl::Time now) {
  // The agent may be running what the server knew nothing of when it made these grants: the server
  // has had to do with a twin, or its database was restored.
  Room room = Room::Of(agent.host());
  for (const auto& [id, hold] : agent.holds) {
    if (reported.contains(id)) room.Take(hold.grant);
  }
  for (const auto& [id, hold] : std::map(agent.holds)) {
    if (reported.contains(id)) continue;
    const Execution* const execution = Running(hold.execution, agent, id);
    if (execution != nullptr && !execution->record.stopping() &&
        execution->latest().phase() == v1::ATTEMPT_PHASE_ASSIGNED && HasGrant(room, hold.grant)) {
      room.Take(hold.grant);
      SendStart(*execution, agent);
    } else {
      Lose(agent, id, absl::StrCat("agent ", agent.name(), " came back without the attempt"), now);
    }
  }
}

void Executions::LoseAttempts(Agent& agent, const std::string& why, absl::Time now) {
  while (!agent.holds.empty()) Lose(agent, std::string(agent.holds.begin()->first), why, now);
}

void Executions::Disown(const std::string& agent) {
  auto entry = lost_on_.lower_bound({agent, ExecutionId{}});
  for (; entry != lost_on_.end() && entry->first == agent; entry = lost_on_.erase(entry)) {
    Execution& execution = executions_.at(entry->second);
    if (execution.ended()) continue;
    for (v1::Attempt& attempt : *execution.record.mutable_attempts()) {
      if (attempt.agent() != agent || !MayComeBack(attempt)) continue;
      attempt.mutable_outcome()->mutable_message()->append(kDisowned);
      Touch(execution);
    }
  }
}

void Executions::Lose(Agent& agent, const std::string& attempt_id, const std::string& why,
                      absl::Time now) {
  Execution* const execution = Running(agent.holds.at(attempt_id).execution, agent, attempt_id);
  fleet_.ReleaseHold(agent, attempt_id);
  if (execution != nullptr) EndAttempt(*execution, Failure(v1::FAILURE_KIND_AGENT_LOST, why), now);
}

void Executions::TakeChanges(Changes& changes) {
  for (const ExecutionId id : std::exchange(changed_, {})) {
    Execution& execution = executions_.at(id);
    changes.executions.push_back({execution.plan, execution.record, created_.erase(id) != 0});
    if (execution.ended()) {
      Unshare(execution);
      new_phases_.erase(id);
      for (const v1::Attempt& attempt : execution.record.attempts()) {
        lost_on_.erase({attempt.agent(), id});
      }
      executions_.erase(id);
    } else if (!execution.plan->parts().empty()) {
      // The parts of its key are half of a plan, and nothing needs them once they are stored.
      Unshare(execution);
      execution.plan = WithoutParts(*execution.plan);
      FileByKey(by_key_, execution);
    }
  }
  if (new_phases_.empty()) phases_due_ = absl::InfiniteFuture();
  changes.ended_attempts = std::exchange(ended_attempts_, {});
}

void Executions::Occupy(Execution& execution, Agent& agent) {
  const v1::Attempt& attempt = execution.latest();
  const records::Profile& profile = execution.record.profile();
  const std::optional<absl::Duration> run_time = LearnedRunTime(profile, attempt.warm());
  absl::Time end = FromProto(attempt.start_time()) + run_time.value_or(kUnknownRunTime);
  if (execution.record.pulled_image()) end += FromProto(profile.pull_time());
  fleet_.AddHold(
      agent, attempt.id(),
      {.execution = execution.id(),
       .job = execution.plan->job(),
       .grant = attempt.grant(),
       .expected_end = end,
       .end_is_learned = run_time.has_value() && !execution.spec().hold().before_script(),
       .caches = CachesOf(execution.spec())});
  by_attempt_[attempt.id()] = &execution;
  usage_.Charge(execution.spec(), 1);
}

void Executions::SendStart(const Execution& execution, const Agent& agent) {
  v1::Assignment& assignment = *fleet_.OrdersFor(agent).add_start();
  assignment.set_attempt_id(execution.latest().id());
  assignment.set_execution_id(execution.record.id());
  *assignment.mutable_spec() = execution.spec();
  *assignment.mutable_grant() = execution.latest().grant();
  assignment.set_max_artifact_bytes(settings_.max_artifact.count());
  assignment.set_max_log_bytes(settings_.max_log.count());
}

void Executions::CloseAttempt(Execution& execution, const v1::Outcome& outcome, absl::Time now) {
  v1::Attempt& attempt = execution.latest();
  attempt.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *attempt.mutable_end_time() = ToProto(now);
  *attempt.mutable_outcome() = Summary(outcome);
  attempt.clear_hold_end_time();
  by_attempt_.erase(attempt.id());
  if (MayComeBack(attempt)) lost_on_.emplace(attempt.agent(), execution.id());
  ended_attempts_.push_back(attempt);
  usage_.Charge(execution.spec(), -1);
}

void Executions::EndAttempt(Execution& execution, v1::Outcome outcome, absl::Time now) {
  CloseAttempt(execution, outcome, now);
  if (execution.record.stopping() || !PrepareRetry(execution, outcome)) {
    return End(execution, std::move(outcome), execution.latest().id(), now);
  }
  *execution.record.mutable_queue_time() = ToProto(now);
  Enqueue(execution, now);
  Touch(execution);
}

bool Executions::PrepareRetry(Execution& execution, v1::Outcome& outcome) {
  const v1::FailureKind kind = outcome.failure();
  const auto failures = absl::c_count_if(
      execution.record.attempts(),
      [kind](const v1::Attempt& attempt) { return attempt.outcome().failure() == kind; });
  const int allowed = RetriesAllowed(execution.plan->retry(), kind);
  if (kind != v1::FAILURE_KIND_OUT_OF_MEMORY || allowed == 0) return failures <= allowed;
  // Eased after the last attempt too, so that the next run does not repeat it.
  if (EaseMemory(execution.latest(), fleet_.LargestMemory(Need::Of(execution.spec())),
                 *execution.record.mutable_profile())) {
    return failures <= allowed;
  }
  outcome.mutable_message()->append("; no host has more memory to give it");
  return false;
}

void Executions::End(Execution& execution, v1::Outcome outcome, const std::string& attempt_id,
                     absl::Time now) {
  BUILDML_CHECK(!execution.ended() && !execution.placed());
  if (!Succeeded(outcome)) Unshare(execution);
  *execution.record.mutable_outcome() = std::move(outcome);
  execution.record.set_final_attempt_id(attempt_id);
  *execution.record.mutable_end_time() = ToProto(now);
  Touch(execution);
}

void Executions::Unshare(const Execution& execution) {
  if (execution.plan->key().empty()) return;
  const auto [first, last] = by_key_.equal_range(execution.plan->key());
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second == &execution; });
  if (found != last) by_key_.erase(found);
}

void Executions::Touch(const Execution& execution) {
  changed_.insert(execution.id());
  observer_(execution.id());
}

}  // namespace buildml::server
