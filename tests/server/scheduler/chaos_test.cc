// Random events in random batches, with restarts. The rig itself checks that an execution has one
// result and that the scheduler never asks to be woken at once.

#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

class Chaos : Rig {
 public:
  explicit Chaos(int seed) : random_(seed) {
    AddHost("h0", {.cpus = 4, .memory_gib = 16});
    AddHost("h1", {.cpus = 2, .memory_gib = 8});
    AddHost("h2", {.cpus = 8, .memory_gib = 32, .gpus = 4});
    batching = true;
  }

  void Batch() {
    slow_evaluation = Below(4) == 0;
    const size_t stored_runs = runs_.size();
    for (int events = 1 + Below(4); events > 0; --events) {
      Event(stored_runs);
      if (Below(2) == 0) Commit();
    }
    Settle();
    if (Below(4) == 0) Wait(absl::Seconds(Below(20) == 0 ? 100'000 : Below(200)));
    if (Below(30) == 0) Restart();
    Settle();
    for (const auto& [name, agent] : agents) CheckGrants(agent);
  }

  void CheckThatEverythingEnds() {
    batching = slow_evaluation = false;
    for (auto& [name, agent] : agents) {
      agent.host.clear_problem();
      Reconnect(name);
      Ok(scheduler().ResumeAgent(name));
    }
    // No time passes, so a job that waits with every host idle would stay in the queue.
    for (Settle(); !Running().empty();) {
      for (const auto& [name, agent] : agents) FinishOne(name, v1::FAILURE_KIND_UNSPECIFIED);
    }
    for (const RunId run : runs_) REQUIRE(HasEnded(RunOf(run).state()));
    for (const auto& [id, execution] : executions()) REQUIRE(execution.record.has_outcome());
    for (const auto& [name, agent] : agents) {
      REQUIRE(agent.attempts.empty());
      REQUIRE(Describe(name).jobs().empty());
    }
    REQUIRE(scheduler().runs().empty());
    Wait(absl::Hours(48));
    REQUIRE(scheduler().NextWake() == absl::InfiniteFuture());
  }

 private:
  int Below(size_t bound) { return static_cast<int>(random_() % bound); }

  void Reconnect(const std::string& host) {
    if (agents.at(host).connected) Detach(host);
    Attach(host);
  }

  void Event(size_t stored_runs) {
    const std::string host = absl::StrCat("h", Below(3));
    const int pick = Below(20);
    if (pick < 2) return SubmitOne();
    if (pick < 8) return FinishOne(host, v1::FAILURE_KIND_UNSPECIFIED);
    if (pick < 11) return FinishOne(host, static_cast<v1::FailureKind>(1 + Below(4)));
    if (pick < 17) return Disturb(host);
    if (stored_runs == 0) return;
    const RunId run = runs_[stored_runs - 1 - Below(std::min<size_t>(stored_runs, 4))];
    const std::string job = Below(2) == 0 ? "" : absl::StrCat("j", Below(2));
    if (pick == 17) return Cancel(run, job);
    if (pick == 18) return Retry(run, job, {Below(4)}).IgnoreError();
    scheduler().ExplainQueue({run, Below(2)}, now());
  }

  void SubmitOne() {
    std::vector<JobDef> jobs(2 + Below(4));
    for (size_t index = 0; index < jobs.size(); ++index) {
      JobDef& job = jobs[index];
      job = {.name = absl::StrCat("j", index),
             .key = Below(3) == 0 ? "" : absl::StrCat(runs_.size() / 3, "-", Below(4)),
             .cpus = 1 << Below(4),
             .memory_gib = 4 * Below(4),
             .gpus = Below(3) == 0 ? 1 + Below(4) : 0,
             .memory_per_job_gib = 2 * Below(2),
             .priority = Below(2),
             .script_retries = Below(2),
             .allow_failure = Below(6) == 0,
             .fail_fast = Below(3) == 0,
             .cache = Below(2) == 0 ? "ccache" : "",
             .asks_agent = Below(6) == 0};
      if (index > 0 && Below(2) == 0) job.needs = {absl::StrCat("j", Below(index))};
      if (Below(15) == 0) job.answer = Prepared::Skipped{};
    }
    runs_.push_back(Submit(jobs, {.repository = Below(4) == 0 ? "other" : "repo",
                                  .scope = Below(3) == 0 ? "branch" : kProtectedScope,
                                  .group = Below(2) == 0 ? "group" : "",
                                  .cancel_in_progress = Below(2) == 0}));
  }

  void FinishOne(const std::string& host, v1::FailureKind failure) {
    std::vector<std::string> going;
    for (const auto& [id, attempt] : agents.at(host).attempts) {
      if (!attempt.outcome) going.push_back(id);
    }
    if (!going.empty()) Finish(host, going[Below(going.size())], Failure(failure, ""));
  }

  void Disturb(const std::string& host) {
    FakeAgent& agent = agents.at(host);
    if (!agent.connected) {
      if (Below(8) == 0) agent.attempts.clear();
      if (Below(8) == 0) agent.instance += "+";
      if (Below(8) == 0) scheduler().RemoveAgent(host, now()).IgnoreError();
      return Attach(host);
    }
    switch (Below(10)) {
      case 0:
      case 1:
        return Detach(host);
      case 2:
        agent.deaf = true;
        return;
      case 3:
        agent.host.set_problem("low disk");
        return Announce(host);
      case 4:
        return static_cast<void>(Ok(scheduler().DrainAgent(host, "")));
      case 5:
        return GiveCache(host, "ccache");
      default:
        agent.host.clear_problem();
        Ok(scheduler().ResumeAgent(host));
        return Reconnect(host);
    }
  }

  // Judged by what the agent was told, not by the scheduler's own books.
  static void CheckGrants(const FakeAgent& agent) {
    CpuMemory used;
    std::set<std::string> devices;
    for (const auto& [id, attempt] : agent.attempts) {
      if (attempt.outcome) continue;
      const v1::Grant& grant = attempt.assignment.grant();
      used.millicpus += grant.millicpus();
      used.memory += Bytes(grant.memory_bytes());
      for (const std::string& device : grant.device_ids()) REQUIRE(devices.insert(device).second);
    }
    REQUIRE(used.millicpus <= agent.host.millicpus());
    REQUIRE(used.memory.count() <= agent.host.memory_bytes());
  }

  std::mt19937 random_;
  std::vector<RunId> runs_;
};

TEST_CASE("Whatever happens, nothing is granted twice and every run ends") {
  const int seed = GENERATE(range(0, 60));
  CAPTURE(seed);
  Chaos chaos(seed);
  for (int batch = 0; batch < 200; ++batch) chaos.Batch();
  chaos.CheckThatEverythingEnds();
}

}  // namespace
}  // namespace buildml::server
