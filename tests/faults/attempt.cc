#include "tests/faults/attempt.h"

#include <utility>

#include "common/api/terms.h"

namespace buildml::faults {

Attempt::Attempt(const Deps& deps, v1::Assignment assignment)
    : deps_(deps),
      world_(deps.world),
      assignment_(std::move(assignment)),
      state_machine_(assignment_, *this) {
  if (deps_.state.folders().contains(id())) {
    world_.Note(deps_.agent, " adopts ", id(), " with its order", folder().lock ? ", lock" : "",
                folder().result ? ", result" : "", folder().outcome ? ", outcome" : "",
                folder().rebooted ? ", from before a reboot" : "");
    state_machine_.Adopt({.rebooted = folder().rebooted,
                          .launched = folder().lock,
                          .has_result = folder().result.has_value(),
                          .outcome = folder().outcome});
  } else {
    world_.Note(deps_.agent, " starts ", id());
    state_machine_.Begin();
  }
  Wake();
}

void Attempt::Stop() {
  world_.Note(deps_.agent, " is told to stop ", id());
  stopped_ = true;
  Wake();
}

void Attempt::Forget() {
  world_.Expect(state_machine_.ended(), "attempt ", id(), " is forgotten as it runs");
  forgotten_ = true;
  Wake();
}

void Attempt::Wake() {
  if (std::exchange(awake_, true)) return;
  const absl::Duration most = world_.OneIn(12) ? absl::Seconds(5) : absl::Milliseconds(20);
  world_.After(world_.UpTo(most), WhileAlive([this] {
                 awake_ = false;
                 if (state_machine_.Advance() && !deps_.dies()) Wake();
               }));
}

std::function<void()> Attempt::WhileAlive(std::function<void()> action) const {
  return [life = std::weak_ptr(life_), action = std::move(action)] {
    if (!life.expired()) action();
  };
}

absl::Status Attempt::WriteOrder() {
  if (world_.OneIn(40)) return absl::ResourceExhaustedError("the disk is full");
  deps_.state.folders()[id()] = {.order = assignment_};
  deps_.referee.OnAccepted(deps_.agent, deps_.host, assignment_, deps_.state.GrantsInUse());
  return absl::OkStatus();
}

bool Attempt::Launch(v1::Outcome& failure) {
  folder().result.reset();
  if (stopped_ || world_.OneIn(40)) {
    failure = Failure(stopped_ ? v1::FAILURE_KIND_CANCELLED : v1::FAILURE_KIND_SETUP, "in set-up");
    return false;
  }
  if (!deps_.dies()) deps_.state.StartSupervisor(deps_.agent, id());
  return true;
}

std::optional<v1::Outcome> Attempt::AwaitResult() {
  if (!folder().has_supervisor) {
    return folder().result.value_or(Failure(v1::FAILURE_KIND_AGENT_LOST, "there is no result"));
  }
  if (stopped_) deps_.state.StopSupervisor(id());
  folder().wake_agent = WhileAlive([this] { Wake(); });
  return std::nullopt;
}

bool Attempt::UndoLaunch(const v1::Outcome& result) {
  if (!StateFolder::LackedImage(result)) return false;
  folder().lock = false;
  return true;
}

void Attempt::WriteOutcome(const v1::Outcome& outcome) {
  if (deps_.state.folders().contains(id())) folder().outcome = outcome;
}

bool Attempt::DeleteOnceForgotten() {
  if (!forgotten_) return false;
  world_.Note(deps_.agent, " deletes ", id());
  deps_.state.folders().erase(id());
  finished_ = true;
  deps_.deleted();
  return true;
}

void Attempt::Report(v1::AttemptReport report) {
  world_.Expect(report.phase() != v1::ATTEMPT_PHASE_ENDED || !deps_.state.HasSupervisor(id()),
                "attempt ", id(), " is reported to have ended as it runs");
  deps_.report(report);
}

}  // namespace buildml::faults
