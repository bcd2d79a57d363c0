#include "tests/faults/machine.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/api/terms.h"

namespace buildml::faults {

Machine::Machine(World& world, Referee& referee, Server& server, const std::string& name,
                 v1::Host host)
    : world_(world), referee_(referee), server_(server), host_(std::move(host)) {
  hello_.set_name(name);
  hello_.set_instance_id(name);
  hello_.set_protocol_version(kProtocolVersion);
  world_.After(absl::ZeroDuration(), [this] { StartAgent(); });
}

std::unique_ptr<Machine> Machine::Twin(bool same_folder) const {
  world_.Note(name(), " has a twin with ", same_folder ? "its" : "another", " identity");
  referee_.OnTwin(name());
  auto twin = std::make_unique<Machine>(world_, referee_, server_, name(), host_);
  twin->hello_.set_instance_id(same_folder ? hello_.instance_id() : "twin");
  if (same_folder && world_.OneIn(2)) twin->attempts_ = attempts_;
  twin->KillJobs();
  return twin;
}

void Machine::KillAgent(absl::Duration outage) {
  if (outbox_ == nullptr) return;
  world_.Note("the agent of ", name(), " dies");
  if (wire_ != nullptr) std::exchange(wire_, nullptr)->HangUp();
  outbox_.reset();
  world_.After(outage, [this] { StartAgent(); });
}

void Machine::Reboot(absl::Duration outage, bool wiped) {
  world_.Note(name(), wiped ? " is wiped" : " reboots");
  referee_.Excuse(name());
  if (wire_ != nullptr) wire_->Cut();
  KillAgent(outage);
  KillJobs();
  if (!wiped) return;
  attempts_.clear();
  hello_.mutable_instance_id()->append("+");
}

void Machine::SwitchOff() {
  is_off_ = true;
  Reboot(absl::ZeroDuration(), true);
}

void Machine::Clog(absl::Duration time) {
  if (wire_ != nullptr) wire_->Clog(time);
}

void Machine::Partition(absl::Duration time) {
  world_.Note(name(), " is cut off for ", absl::FormatDuration(time));
  cut_off_until_ = std::max(cut_off_until_, world_.now() + time);
  if (wire_ != nullptr) wire_->Cut();
}

void Machine::KillJobs() {
  for (auto& [id, attempt] : attempts_) {
    if (!attempt.outcome) End(attempt, Failure(v1::FAILURE_KIND_AGENT_LOST, "the host rebooted"));
  }
}

void Machine::StartAgent() {
  if (is_off_) return;
  outbox_ = std::make_unique<agent::Outbox>();
  v1::AttachRequest news;
  *news.mutable_host() = host_;
  outbox_->Post(std::move(news));
  for (const auto& [id, attempt] : attempts_) Report(attempt);
  Connect();
}

void Machine::Connect() {
  if (outbox_ == nullptr || wire_ != nullptr) return;
  if (world_.now() >= cut_off_until_) wire_ = server_.Accept();
  if (wire_ == nullptr) return ConnectLater();
  wire_->at_agent.receive = [this](const v1::AttachResponse& orders) { Obey(orders); };
  wire_->at_agent.ended = [this] {
    wire_.reset();
    outbox_->Close();
    ConnectLater();
  };
  v1::AttachRequest greeting = outbox_->Open();
  *greeting.mutable_hello() = hello_;
  wire_->SendToServer(std::move(greeting));
}

void Machine::ConnectLater() {
  backoff_ = std::clamp(backoff_ * 3, absl::Seconds(2), absl::Seconds(20));
  world_.After(world_.UpTo(backoff_), [this] { Connect(); });
}

void Machine::Obey(const v1::AttachResponse& orders) {
  backoff_ = absl::ZeroDuration();
  for (const v1::Assignment& assignment : orders.start()) {
    if (!attempts_.contains(assignment.attempt_id())) Launch(assignment);
  }
  for (const std::string& id : orders.stop()) {
    world_.Note(name(), " is told to stop ", id);
    Later(id, absl::Seconds(15),
          [this](Attempt& attempt) { End(attempt, Failure(v1::FAILURE_KIND_CANCELLED, "")); });
  }
  for (const std::string& id : orders.forget()) {
    const auto found = attempts_.find(id);
    if (found == attempts_.end()) continue;
    world_.Expect(found->second.outcome.has_value(), "attempt ", id, " is forgotten as it runs");
    attempts_.erase(found);
    outbox_->Forget(id);
  }
  if (orders.probe()) {
    v1::AttachRequest answer;
    answer.mutable_probe_result();
    wire_->SendToServer(std::move(answer));
  }
}

void Machine::Launch(const v1::Assignment& assignment) {
  const std::string& id = assignment.attempt_id();
  world_.Note(name(), " starts ", id, " for ", assignment.spec().script());
  Attempt& launched = attempts_[id] = {assignment};
  // A job with nothing to fetch says nothing until it runs.
  if (world_.OneIn(2)) {
    Report(launched);
  } else {
    outbox_->Remember(ReportOf(launched));
  }
  std::vector<const v1::Grant*> running;
  for (const auto& [other, attempt] : attempts_) {
    if (!attempt.outcome) running.push_back(&attempt.assignment.grant());
  }
  referee_.OnLaunched(name(), host_, assignment, running);
  Later(id, world_.OneIn(4) ? absl::Seconds(5) : absl::Milliseconds(100), [this](Attempt& attempt) {
    attempt.phase = v1::ATTEMPT_PHASE_RUNNING;
    Report(attempt);
  });
  // Some outlast a lease, and some end before the server hears that they began.
  Later(id, world_.OneIn(4) ? absl::Milliseconds(200) : absl::Minutes(2),
        [this](Attempt& attempt) { End(attempt, RandomOutcome(attempt)); });
}

void Machine::Later(const std::string& id, absl::Duration most,
                    std::function<void(Attempt&)> step) {
  world_.After(world_.UpTo(most), [this, id, step = std::move(step)] {
    const auto found = attempts_.find(id);
    if (found != attempts_.end() && !found->second.outcome) step(found->second);
  });
}

v1::Outcome Machine::RandomOutcome(const Attempt& attempt) {
  constexpr std::array kFailures = {v1::FAILURE_KIND_SCRIPT, v1::FAILURE_KIND_OUT_OF_MEMORY,
                                    v1::FAILURE_KIND_HOST_FAULT};
  if (world_.OneIn(4)) return Failure(kFailures.at(world_.Below(kFailures.size())), "in failure");
  v1::Outcome outcome;
  (*outcome.mutable_values())["attempt"] = attempt.assignment.attempt_id();
  (*outcome.mutable_values())["script"] = attempt.assignment.spec().script();
  referee_.OnSucceeded(attempt.assignment.attempt_id());
  return outcome;
}

void Machine::End(Attempt& attempt, v1::Outcome outcome) {
  world_.Note(name(), " ends ", attempt.assignment.attempt_id(), " ", EnumWord(outcome.failure()));
  attempt.phase = v1::ATTEMPT_PHASE_ENDED;
  attempt.outcome = std::move(outcome);
  Report(attempt);
}

v1::AttemptReport Machine::ReportOf(const Attempt& attempt) {
  v1::AttemptReport report;
  report.set_attempt_id(attempt.assignment.attempt_id());
  report.set_execution_id(attempt.assignment.execution_id());
  report.set_phase(attempt.phase);
  *report.mutable_grant() = attempt.assignment.grant();
  if (attempt.outcome) *report.mutable_outcome() = *attempt.outcome;
  return report;
}

void Machine::Report(const Attempt& attempt) {
  if (outbox_ == nullptr) return;
  v1::AttachRequest news;
  *news.add_attempts() = ReportOf(attempt);
  outbox_->Post(std::move(news));
  // Next does not block, as there is news.
  if (wire_ != nullptr) wire_->SendToServer(outbox_->Next().value());
}

}  // namespace buildml::faults
