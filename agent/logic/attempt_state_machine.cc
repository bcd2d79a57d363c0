#include "agent/logic/attempt_state_machine.h"

#include <string>
#include <utility>

#include "common/api/terms.h"

namespace buildml::agent {
namespace {

// Whether the job ran to an end of its own, so that what it made is worth keeping.
bool LeftOutputs(const v1::Outcome& outcome) {
  return Succeeded(outcome) || outcome.failure() == v1::FAILURE_KIND_SCRIPT ||
         outcome.failure() == v1::FAILURE_KIND_OUT_OF_MEMORY ||
         outcome.failure() == v1::FAILURE_KIND_TIME_LIMIT;
}

}  // namespace

bool Fetches(const v1::JobSpec& spec) {
  return spec.has_image() || spec.has_bake() || spec.engine() || !spec.checkouts().empty() ||
         !spec.inputs().empty() || !spec.caches().empty();
}

void AttemptStateMachine::Begin() {
  // Claims no phase past ASSIGNED yet, so that the server sends the order again if the agent dies
  // before it is on disk.
  effects_.Remember(Describe(v1::ATTEMPT_PHASE_ASSIGNED));
}

void AttemptStateMachine::Adopt(RecoveredState recovered) {
  launched_ = recovered.launched;
  // After a reboot the attempt counts as lost: its folder is never synced, so a result or an
  // outcome in it may have been emptied.
  if (recovered.rebooted)
    recovered.outcome = Failure(v1::FAILURE_KIND_AGENT_LOST, "the host restarted");
  if (recovered.outcome) {
    outcome_ = *std::move(recovered.outcome);
    step_ = ReportEnd();
  } else if (launched_) {
    step_ = Step::kAwaitResult;
    Report(recovered.has_result ? v1::ATTEMPT_PHASE_UPLOADING : v1::ATTEMPT_PHASE_RUNNING);
  } else {
    step_ = Step::kLaunch;
    Report(v1::ATTEMPT_PHASE_SETUP);
  }
}

bool AttemptStateMachine::Advance() {
  const Step next = Take(step_);
  return std::exchange(step_, next) != next;
}

AttemptStateMachine::Step AttemptStateMachine::Take(Step step) {
  switch (step) {
    case Step::kWriteOrder:
      return WriteOrder();
    case Step::kLaunch:
      return Launch();
    case Step::kAwaitResult:
      return AwaitResult();
    case Step::kDeliver:
      if (effects_.HasUploads(outcome_)) Report(v1::ATTEMPT_PHASE_UPLOADING);
      effects_.Deliver(outcome_);
      return Step::kCloseLog;
    case Step::kCloseLog:
      return effects_.CloseLog(outcome_) ? Step::kWriteOutcome : step;
    case Step::kWriteOutcome:
      effects_.WriteOutcome(outcome_);
      return Step::kReportEnd;
    case Step::kReportEnd:
      return ReportEnd();
    case Step::kCleanUp:
      return effects_.CleanUp() ? Step::kDelete : step;
    case Step::kDelete:
      return effects_.DeleteOnceForgotten() ? Step::kNone : step;
    case Step::kNone:
      break;
  }
  return step;
}

AttemptStateMachine::Step AttemptStateMachine::WriteOrder() {
  if (const absl::Status written = effects_.WriteOrder(); !written.ok()) {
    outcome_ = Failure(v1::FAILURE_KIND_HOST_FAULT, std::string(written.message()));
    return Step::kWriteOutcome;
  }
  // SETUP is reported only if set-up fetches something, because each report costs the server a
  // database commit.
  if (Fetches(assignment_.spec())) Report(v1::ATTEMPT_PHASE_SETUP);
  return Step::kLaunch;
}

AttemptStateMachine::Step AttemptStateMachine::Launch() {
  launched_ = effects_.Launch(outcome_);
  if (!launched_) return Step::kCloseLog;
  Report(v1::ATTEMPT_PHASE_RUNNING);
  return Step::kAwaitResult;
}

AttemptStateMachine::Step AttemptStateMachine::AwaitResult() {
  std::optional<v1::Outcome> result = effects_.AwaitResult();
  if (!result) return Step::kAwaitResult;
  if (std::exchange(may_launch_again_, false) && effects_.UndoLaunch(*result)) return Step::kLaunch;
  outcome_ = *std::move(result);
  return LeftOutputs(outcome_) ? Step::kDeliver : Step::kCloseLog;
}

AttemptStateMachine::Step AttemptStateMachine::ReportEnd() {
  v1::AttemptReport report = Describe(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = std::move(outcome_);
  effects_.Report(std::move(report));
  return Step::kCleanUp;
}

v1::AttemptReport AttemptStateMachine::Describe(v1::AttemptPhase phase) const {
  v1::AttemptReport report;
  report.set_attempt_id(assignment_.attempt_id());
  report.set_execution_id(assignment_.execution_id());
  report.set_phase(phase);
  *report.mutable_grant() = assignment_.grant();
  return report;
}

}  // namespace buildml::agent
