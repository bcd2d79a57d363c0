// The part of Executions that starts and ends attempts.

#include <optional>

#include "absl/algorithm/container.h"
#include "common/api/interruptions.h"
#include "common/api/message_sizes.h"
#include "common/api/times.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/history.h"
#include "server/scheduler/host_faults.h"

namespace buildml::server {
namespace {

int RetriesAllowed(const records::RetryRule& rule, v1::FailureKind kind) {
  switch (kind) {
    case v1::FAILURE_KIND_SCRIPT:
      return rule.script();
    case v1::FAILURE_KIND_OUT_OF_MEMORY:
      return rule.out_of_memory();
    case v1::FAILURE_KIND_TIME_LIMIT:
      return rule.time_limit();
    case v1::FAILURE_KIND_AGENT_LOST:
      return rule.agent_lost();
    default:
      // Other failures, such as a wheel check or the disk limit, are not retried: the job itself is
      // at fault and would fail again.
      return 0;
  }
}

// Whether the execution is to be tried again after `outcome`. Running out of memory changes its
// profile, and may add to the outcome's message.
bool PrepareRetry(Execution& execution, v1::Outcome& outcome, const Fleet& fleet) {
  if (WasInterrupted(outcome)) return true;
  if (MayBeHostsDoing(outcome)) return PrepareRetryOfHostFault(execution, outcome, fleet);
  const v1::FailureKind kind = outcome.failure();
  const auto failures = absl::c_count_if(
      execution.record.attempts(),
      [kind](const v1::Attempt& attempt) { return attempt.outcome().failure() == kind; });
  const int allowed = RetriesAllowed(execution.plan->retry(), kind);
  if (kind != v1::FAILURE_KIND_OUT_OF_MEMORY || allowed == 0) return failures <= allowed;
  // Lowers the job's parallelism or raises its memory even if no retry is left, so that the next
  // run does not run out of memory again.
  if (EaseMemory(execution.latest(), fleet.LargestMemory(HostRequirements::Of(execution.spec())),
                 *execution.record.mutable_profile())) {
    return failures <= allowed;
  }
  outcome.mutable_message()->append("; no host has more memory to give it");
  return false;
}

// Keeps the steps that were last reported for an attempt whose outcome has none, such as a lost
// one.
void MoveStepsToOutcome(v1::Attempt& attempt) {
  v1::Outcome& outcome = *attempt.mutable_outcome();
  if (outcome.steps().empty()) outcome.mutable_steps()->Swap(attempt.mutable_steps());
  attempt.clear_steps();
  const bool cancelled = outcome.failure() == v1::FAILURE_KIND_CANCELLED || WasInterrupted(outcome);
  for (v1::StepResult& step : *outcome.mutable_steps()) {
    if (step.state() != v1::STEP_STATE_RUNNING) continue;
    step.set_state(cancelled ? v1::STEP_STATE_CANCELLED : v1::STEP_STATE_FAILED);
    step.set_allow_failure(false);
    step.set_message("the attempt ended during this step");
  }
}

}  // namespace

void Executions::Start(Execution& execution, const Placement& placement, absl::Time now) {
  queue_.Serve(execution, now);
  if (placement.agent->node) placement.agent->node->group->AgeWindow(now);
  Agent& agent = placement.agent->owner();
  v1::Attempt& attempt = *execution.record.add_attempts();
  attempt.set_id(new_attempt_id_());
  attempt.set_number(execution.record.attempts_size());
  attempt.set_agent(agent.name());
  attempt.set_phase(v1::ATTEMPT_PHASE_ASSIGNED);
  *attempt.mutable_grant() = placement.grant;
  attempt.set_placement(placement.reason);
  attempt.set_warm(placement.forecast.warm);
  *attempt.mutable_start_time() = ToProto(now);
  execution.record.set_pulled_image(!placement.forecast.has_image);
  Occupy(execution, agent);
  SendStart(execution, agent);
  Touch(execution);
}

void Executions::Occupy(Execution& execution, Agent& agent) {
  const v1::Attempt& attempt = execution.latest();
  const records::Profile& profile = execution.record.profile();
  const std::optional<absl::Duration> run_time = LearnedRunTime(profile, attempt.warm());
  absl::Time end = FromProto(attempt.start_time()) + run_time.value_or(kUnknownRunTime);
  if (execution.record.pulled_image()) end += FromProto(profile.pull_time());
  if (!attempt.preemption().empty()) end = FromProto(attempt.start_time());
  fleet_.AddAllocation(
      agent, attempt.id(),
      {.execution = execution.id(),
       .job = execution.plan->job(),
       .grant = attempt.grant(),
       .expected_end = end,
       .end_is_learned = run_time.has_value() && !execution.spec().hold().before_script(),
       .caches = CachesOf(execution.spec())});
  if (agent.cluster != nullptr) {
    fleet_.NotePod(agent, attempt.id(), attempt.pod(), execution.spec().image().digest());
  }
  by_attempt_[attempt.id()] = &execution;
  Charge(execution, 1);
  victims_.Add(execution, agent);
  if (attempt.preemption().empty()) helpers_.Add(execution, agent);
}

v1::Assignment Executions::OrderFor(const Execution& execution, const v1::Attempt& attempt) const {
  v1::Assignment assignment;
  assignment.set_attempt_id(attempt.id());
  assignment.set_execution_id(execution.record.id());
  *assignment.mutable_spec() = execution.spec();
  *assignment.mutable_grant() = attempt.grant();
  assignment.set_max_artifact_bytes(settings_.max_artifact.count());
  assignment.set_max_log_bytes(settings_.max_log.count());
  return assignment;
}

void Executions::SendStart(const Execution& execution, const Agent& agent) {
  *fleet_.OrdersFor(agent).add_start() = OrderFor(execution, execution.latest());
}

void Executions::CloseAttempt(Execution& execution, const v1::Outcome& outcome, absl::Time now) {
  helpers_.Dismiss(execution, now);
  victims_.Remove(execution);
  execution.record.clear_preempted_for();
  v1::Attempt& attempt = execution.latest();
  attempt.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *attempt.mutable_end_time() = ToProto(now);
  *attempt.mutable_outcome() = OutcomeForAttempt(outcome);
  attempt.clear_hold_end_time();
  MoveStepsToOutcome(attempt);
  by_attempt_.erase(attempt.id());
  if (execution.MayComeBack(attempt)) lost_on_.emplace(attempt.agent(), execution.id());
  ended_attempts_.push_back(attempt);
  Charge(execution, -1);
}

void Executions::EndAttempt(Execution& execution, v1::Outcome outcome, absl::Time now) {
  CloseAttempt(execution, outcome, now);
  if (execution.record.stopping() || !PrepareRetry(execution, outcome, fleet_)) {
    return End(execution, std::move(outcome), execution.latest().id(), now);
  }
  if (outcome.steps().empty()) *outcome.mutable_steps() = execution.latest().outcome().steps();
  // Keeps the full outcome, with files and values, on this attempt. The execution will be retried,
  // so its own outcome will come from another attempt. The record is stored and sent whole, so
  // once it is large, later attempts keep no files.
  if (SizeOf(execution.record) + SizeOf(outcome) > kLargestOutcome) {
    outcome = OutcomeForAttempt(std::move(outcome));
  }
  *execution.latest().mutable_outcome() = std::move(outcome);
  *execution.record.mutable_queue_time() = ToProto(now);
  Enqueue(execution, now);
  Touch(execution);
}

}  // namespace buildml::server
