// The controller's logic against a model of Kubernetes and of the server, with faults from a seed.

#include <list>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "agent/cluster/logic/pod_table.h"
#include "agent/cluster/manifest/pod.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

class Simulation {
 public:
  explicit Simulation(int seed) : random_(seed) { Restart(); }

  void Run() {
    for (int step = 0; step < 150; ++step) Step(/*has_faults=*/true);
    for (int step = 0; step < 2000 && !IsAtRest(); ++step) Step(/*has_faults=*/false);
    REQUIRE(IsAtRest());
    for (const auto& [name, attempt] : attempts_) {
      if (!attempt.was_disturbed) REQUIRE(attempt.has_succeeded);
    }
  }

 private:
  using Stage = ContainerState::Stage;

  struct ServerAttempt {
    std::string id;
    bool is_live = true;
    bool is_set_up = false;
    bool is_stopped = false;
    // A person deleted its Pod or cancelled it.
    bool was_disturbed = false;
    bool has_succeeded = false;
    // The one Pod that was given the order.
    std::string pod_uid;
  };
  struct Call {
    PodCall call;
    // False once its answer has been lost. It may take effect all the same.
    bool is_awaited = true;
    std::optional<PodAnswer> answer;
  };

  bool OneIn(int number) { return random_() % number == 0; }

  bool IsAtRest() const {
    const auto is_live = [](const auto& entry) { return entry.second.is_live; };
    const auto has_some = [](const auto& count) { return count.second > 0; };
    return pods_.empty() && secrets_.empty() && calls_.empty() && events_.empty() &&
           std::ranges::none_of(attempts_, is_live) &&
           std::ranges::none_of(table_->CountStates(), has_some);
  }

  void Step(bool has_faults) {
    if (has_faults && OneIn(12)) Submit();
    if (has_faults && OneIn(30)) Restart();
    if (has_faults && OneIn(25)) Relist();
    if (has_faults && OneIn(25)) Disturb();
    if (std::optional<PodCall> call = table_->NextCall(now_)) calls_.push_back({*std::move(call)});
    MoveCalls(has_faults);
    MovePods();
    // Kubernetes' garbage collector.
    std::erase_if(secrets_, [this](const auto& secret) {
      const auto pod = pods_.find(secret.first);
      return (pod == pods_.end() || pod->second.uid != secret.second) && OneIn(10);
    });
    while (!events_.empty() && OneIn(has_faults ? 3 : 1)) {
      table_->OnPod(events_.front().first, events_.front().second, now_);
      events_.pop_front();
    }
    table_->Advance(now_ += absl::Milliseconds(500));
    for (const v1::AttemptReport& report : table_->TakeNews().reports) {
      if (!has_faults || !OneIn(40)) {
        OnReport(report);
      } else {
        return Restart();
      }
    }
  }

  void SendStart(const ServerAttempt& attempt) {
    v1::AttachResponse orders;
    orders.add_start()->set_attempt_id(attempt.id);
    table_->OnOrders(orders, now_);
  }

  void Submit() {
    const std::string id = absl::StrFormat("%08x%024x", ++last_id_, 0);
    SendStart(attempts_[PodName(id)] = {.id = id});
  }

  void EndOnServer(ServerAttempt& attempt) {
    attempt.is_live = false;
    v1::AttachResponse orders;
    orders.add_forget(attempt.id);
    table_->OnOrders(orders, now_);
  }

  void SendStop(const ServerAttempt& attempt) {
    v1::AttachResponse orders;
    orders.add_stop(attempt.id);
    table_->OnOrders(orders, now_);
  }

  void OnReport(const v1::AttemptReport& report) {
    ServerAttempt& attempt = attempts_.at(PodName(report.attempt_id()));
    if (!attempt.is_live || report.phase() == v1::ATTEMPT_PHASE_ENDED) return EndOnServer(attempt);
    if (attempt.is_stopped) SendStop(attempt);
    if (report.phase() == v1::ATTEMPT_PHASE_SETUP) attempt.is_set_up = true;
  }

  void Restart() {
    for (Call& call : calls_) call.is_awaited = false;
    table_.emplace("pool", settings_);
    Relist();
    std::map<std::string, v1::AttemptReport> reports;
    for (const v1::AttemptReport& report : table_->TakeNews().reports)
      reports[report.attempt_id()] = report;
    for (const auto& [id, report] : reports) OnReport(report);
    for (auto& [name, attempt] : attempts_) {
      if (!attempt.is_live) continue;
      const auto report = reports.find(attempt.id);
      if (report == reports.end() && (attempt.is_set_up || attempt.is_stopped)) {
        attempt.is_live = false;
      } else if (report == reports.end() || report->second.phase() == v1::ATTEMPT_PHASE_ASSIGNED) {
        SendStart(attempt);
      }
    }
  }

  // As after a 410: the events that were on their way are lost.
  void Relist() {
    events_.clear();
    const std::map<std::string, PodState> listed = pods_;
    MoveCalls(/*has_faults=*/false);
    std::set<std::string> names;
    for (const auto& [name, pod] : listed) {
      names.insert(name);
      table_->OnPod(pod, false, now_);
    }
    table_->OnPodsListed(names, now_);
  }

  void Disturb() {
    if (attempts_.empty()) return;
    auto& [name, attempt] = *std::next(attempts_.begin(), random_() % attempts_.size());
    attempt.was_disturbed = true;
    if (OneIn(2)) {
      Remove(name);
    } else if (attempt.is_live && attempt.pod_uid.empty()) {
      attempt.is_stopped = true;
      SendStop(attempt);
    }
  }

  void Remove(const std::string& name) {
    if (auto pod = pods_.extract(name)) events_.emplace_back(pod.mapped(), true);
  }

  void MoveCalls(bool has_faults) {
    for (auto call = calls_.begin(); call != calls_.end();) {
      if (call->is_awaited && has_faults && OneIn(8)) {
        call->is_awaited = false;
        table_->OnAnswer(call->call.pod_name, {.reply = {.message = "no answer"}}, now_);
        if (OneIn(2)) call->answer.emplace();
      }
      if (!call->answer && OneIn(call->is_awaited ? 2 : 15)) call->answer = Apply(call->call);
      if (!call->answer || OneIn(2)) {
        ++call;
        continue;
      }
      if (call->is_awaited) table_->OnAnswer(call->call.pod_name, *call->answer, now_);
      call = calls_.erase(call);
    }
  }

  PodAnswer Apply(const PodCall& call) {
    PodAnswer exists = {.reply = {.code = 409, .reason = "AlreadyExists"}};
    if (call.kind == PodCall::Kind::kCreateSecret) {
      if (!secrets_.emplace(call.pod_name, call.pod_uid).second) return exists;
      return {.reply = {.code = 201}};
    }
    if (call.kind == PodCall::Kind::kCreatePod) {
      if (pods_.contains(call.pod_name)) return exists;
      pods_[call.pod_name] = {.name = call.pod_name,
                              .uid = absl::StrCat(++last_id_),
                              .agent_name = "pool",
                              .attempt_id = call.order->attempt_id(),
                              .node = "node"};
    }
    const auto pod = pods_.find(call.pod_name);
    if (pod == pods_.end()) return {.reply = {.code = 404, .reason = "NotFound"}};
    if (call.kind == PodCall::Kind::kDeletePod || call.kind == PodCall::Kind::kForceDeletePod) {
      pod->second.is_terminating = true;
    }
    if (call.kind != PodCall::Kind::kGetPod) events_.emplace_back(pod->second, false);
    return {.reply = {.code = 200}, .pod_uid = pod->second.uid};
  }

  // The kubelet, and the agents in the Pods.
  void MovePods() {
    for (const auto& [name, copy] : std::map(pods_)) {
      if (!OneIn(6)) continue;
      PodState& pod = pods_.at(name);
      ServerAttempt& attempt = attempts_.at(name);
      if (pod.is_terminating) {
        Remove(name);
        continue;
      }
      if (pod.agent.stage == Stage::kWaiting && secrets_.contains(name)) {
        pod.agent = pod.job = {.stage = Stage::kRunning, .has_started = true};
        if (attempt.pod_uid.empty()) attempt.pod_uid = pod.uid;
        attempt.is_set_up = true;
      } else if (pod.agent.stage == Stage::kRunning) {
        pod.agent.stage = pod.job.stage = Stage::kEnded;
        pod.has_ended = true;
        if (attempt.is_live && attempt.pod_uid == pod.uid) {
          attempt.has_succeeded = true;
          EndOnServer(attempt);
        }
      } else {
        continue;
      }
      events_.emplace_back(pod, false);
    }
  }

  std::mt19937 random_;
  absl::Time now_ = absl::UnixEpoch();
  int last_id_ = 0;
  PodSettings settings_;
  std::optional<PodTable> table_;
  std::list<Call> calls_;
  std::list<std::pair<PodState, bool>> events_;
  // These three are by the Pod's name. A Secret is its owner's uid.
  std::map<std::string, ServerAttempt> attempts_;
  std::map<std::string, PodState> pods_;
  std::map<std::string, std::string> secrets_;
};

TEST_CASE("lost answers, late calls, stale lists and restarts leave no Pod and lose no build") {
  for (int seed = 0; seed < 500; ++seed) {
    INFO("seed " << seed);
    Simulation(seed).Run();
  }
}

}  // namespace
}  // namespace buildml::agent
