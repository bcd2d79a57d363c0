#include "tests/faults/machine.h"

#include <algorithm>
#include <utility>

#include "common/api/terms.h"

namespace buildml::faults {

Machine::Machine(World& world, Referee& referee, Server& server, const std::string& name,
                 v1::Host host)
    : world_(world),
      referee_(referee),
      server_(server),
      host_(std::move(host)),
      state_(world, referee),
      deps_{.world = world,
            .referee = referee,
            .state = state_,
            .agent = name,
            .host = host_,
            .report = [this](const auto& report) { Report(report); },
            .remember = [this](const auto& report) { process_->reports.Remember(report); },
            .dies = [this] { return PassPoint(); },
            .deleted = [this] { OnDeleted(); }} {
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
  if (same_folder && world_.OneIn(2)) twin->state_.folders() = state_.folders();
  twin->state_.Reboot();
  twin->host_.clear_going_away();
  return twin;
}

void Machine::KillAgent(absl::Duration outage) {
  if (process_ == nullptr) return;
  world_.Note("the agent of ", name(), " dies");
  HangUp();
  process_.reset();
  world_.After(outage, [this] { StartAgent(); });
}

void Machine::KillAgentLater(int points, absl::Duration outage) {
  points_to_live_ = points;
  outage_ = outage;
}

void Machine::Reboot(absl::Duration outage, bool wiped) {
  world_.Note(name(), wiped ? " is wiped" : " reboots");
  referee_.Excuse(name());
  if (Wire* const stream = wire()) stream->Cut();
  KillAgent(outage);
  state_.Reboot();
  if (!wiped) return;
  state_.folders().clear();
  hello_.mutable_instance_id()->append("+");
}

void Machine::SwitchOff() {
  is_off_ = true;
  Reboot(absl::ZeroDuration(), true);
}

void Machine::GoAway(absl::Duration notice, absl::Duration outage, bool withdrawn) {
  world_.Note(name(), " is told that it goes away");
  referee_.preemptions().OnNotice(name());
  SetGoingAway("a spot notice");
  world_.After(notice, [this, outage, withdrawn] {
    if (!withdrawn) Reboot(outage, true);
    SetGoingAway("");
  });
}

void Machine::SetGoingAway(const std::string& reason) {
  if (host_.going_away() == reason) return;
  host_.set_going_away(reason);
  if (process_ == nullptr) return;
  v1::AttachRequest news;
  *news.mutable_host() = host_;
  Post(std::move(news));
}

void Machine::Clog(absl::Duration time) {
  if (Wire* const stream = wire()) stream->Clog(time);
}

void Machine::Partition(absl::Duration time) {
  world_.Note(name(), " is cut off for ", absl::FormatDuration(time));
  cut_off_until_ = std::max(cut_off_until_, world_.now() + time);
  if (Wire* const stream = wire()) stream->Cut();
}

void Machine::StartAgent() {
  if (is_off_) return;
  process_ = std::make_shared<Process>(host_.ephemeral());
  v1::AttachRequest news;
  *news.mutable_host() = host_;
  process_->reports.Post(std::move(news));
  for (const auto& [id, folder] : state_.folders()) {
    process_->attempt_set.Add(id, std::make_unique<Attempt>(deps_, folder.order));
  }
  Connect();
}

void Machine::Later(absl::Duration delay, std::function<void()> action) {
  world_.After(delay, [process = std::weak_ptr(process_), action = std::move(action)] {
    if (!process.expired()) action();
  });
}

void Machine::Connect() {
  if (process_->dead) return;
  if (world_.now() >= cut_off_until_) process_->wire = server_.Accept();
  if (wire() == nullptr) return PlanReconnect(absl::UnavailableError("no answer"));
  wire()->at_agent.receive = [this](const v1::AttachResponse& orders) { HandleOrders(orders); };
  wire()->at_agent.ended = [this] {
    process_->reports.Close();
    PlanReconnect(std::exchange(process_->wire, nullptr)->status());
  };
  v1::AttachRequest greeting = process_->reports.Open();
  *greeting.mutable_hello() = hello_;
  wire()->SendToServer(std::move(greeting));
}

void Machine::PlanReconnect(const absl::Status& status) {
  const absl::StatusOr<agent::ReconnectPolicy::Plan> plan = process_->reconnect_policy.After(
      status, std::exchange(process_->attached, false), world_.now(), world_.Below(1000) / 1000.0);
  world_.Expect(plan.ok(), name(), " gives up: ", plan.status().message());
  if (plan.ok()) Later(plan->pause, [this] { Connect(); });
}

void Machine::HangUp() {
  process_->dead = true;
  if (wire() != nullptr) std::exchange(process_->wire, nullptr)->HangUp();
}

void Machine::HandleOrders(const v1::AttachResponse& orders) {
  process_->attached = true;
  process_->attempt_set.HandleOrders(
      orders,
      [this](const v1::Assignment& assignment) {
        return std::make_unique<Attempt>(deps_, assignment);
      },
      [this](const std::string& id) { process_->reports.Forget(id); });
  if (orders.probe()) {
    v1::AttachRequest answer;
    answer.mutable_probe_result();
    wire()->SendToServer(std::move(answer));
  }
}

void Machine::Report(const v1::AttemptReport& report) {
  v1::AttachRequest news;
  *news.add_attempts() = report;
  Post(std::move(news));
}

void Machine::Post(v1::AttachRequest news) {
  process_->reports.Post(std::move(news));
  // Next does not block, as there is news.
  if (wire() != nullptr) wire()->SendToServer(process_->reports.Next().value());
}

bool Machine::PassPoint() {
  if (process_->dead || points_to_live_ < 0) return process_->dead;
  --points_to_live_;
  if (points_to_live_ < 0) {
    HangUp();
    Later(absl::ZeroDuration(), [this] { KillAgent(outage_); });
  }
  return process_->dead;
}

void Machine::OnDeleted() {
  if (!host_.ephemeral()) return;
  HangUp();
  Later(absl::ZeroDuration(), [this] { SwitchOff(); });
}

}  // namespace buildml::faults
