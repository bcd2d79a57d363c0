#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "server/scheduler/preemption_rules.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

using absl::Hours;
using absl::Minutes;
using absl::Seconds;

const RunDef kNightly = {.event = "schedule"};

class PreemptionRig : public Rig {
 public:
  using Rig::Rig;

  // Submits jobs that are safe to repeat, and that history says take hours.
  RunId SubmitLong(std::vector<JobDef> jobs, const RunDef& run = kNightly) {
    for (JobDef& job : jobs) {
      job.repeatable = true;
      Teach(job.name, Hours(4));
    }
    return Submit(jobs, run);
  }

  // "a b": the attempts that have been told to stop, once the scheduler has had time to look.
  std::string Stopping() {
    Wait(Seconds(1));
    std::set<std::string> names;
    for (const auto& [name, agent] : agents) {
      for (const auto& [id, attempt] : agent.attempts) {
        if (attempt.told_to_stop && !attempt.outcome) names.insert(attempt.job());
      }
    }
    std::string text;
    for (const std::string& name : names) text += (text.empty() ? "" : " ") + name;
    return text;
  }

  void Stopped(const std::string& job) { Finish(job, v1::FAILURE_KIND_CANCELLED); }

  FakeAttempt& Edit(const std::string& job) {
    const std::string id = AttemptOf(job).assignment.attempt_id();
    for (auto& [name, agent] : agents) {
      if (agent.attempts.contains(id)) return agent.attempts.at(id);
    }
    std::abort();
  }

  void BeginUpload(const std::string& job, const std::string& host) {
    Edit(job).phase = v1::ATTEMPT_PHASE_UPLOADING;
    v1::AttachRequest message = HelloOf(host);
    message.clear_hello();
    Send(host, message);
  }

  void GiveNotice(const std::string& host, const std::string& reason = "spot notice") {
    agents.at(host).host.set_going_away(reason);
    Announce(host);
  }

  // "preempted succeeded": how the job's attempts have ended.
  std::string Endings(RunId run, const std::string& job) const {
    std::string text;
    for (const v1::Attempt& attempt : ExecutionOf(run, job).attempts()) {
      if (!attempt.has_outcome()) continue;
      if (!text.empty()) text += " ";
      text += Succeeded(attempt.outcome()) ? "succeeded" : EnumWord(attempt.outcome().failure());
    }
    return text;
  }

  std::string Exposure(RunId run, const std::string& job) {
    return scheduler().ExplainPreemption(ExecutionId{JobOf(run, job).execution_id()});
  }
};

TEST_CASE_METHOD(PreemptionRig, "A push takes a host from the nightly, which then runs again") {
  AddHost("h");
  const RunId nightly = SubmitLong({{"night"}, {"next"}});
  CHECK(Exposure(nightly, "night") ==
        "it is background work, and may be preempted 3 times at most");
  const RunId push = Submit({{"push"}});
  CHECK(Stopping() == "night");
  CHECK(AttemptOf("night").stop_reason == "preempted for push of run 2");
  CHECK(JobOf(nightly, "night").reason() == "stopping: preempted for push of run 2");
  CHECK(Explain(push, "push").hosts(0).reason() ==
        "less urgent jobs are being stopped to make room for this job");
  CHECK(Running() == "night@h");

  Stopped("night");
  CHECK(Running() == "push@h");
  CHECK_THAT(ExecutionOf(push, "push").attempts(0).placement(), Has("were preempted for it"));
  CHECK_THAT(JobOf(nightly, "night").reason(), Has("ended with: preempted for push of run 2"));
  Finish("push");
  Finish("night");
  CHECK(Endings(nightly, "night") == "preempted succeeded");
  CHECK(Describe("h").state() == v1::AGENT_STATE_READY);
}

TEST_CASE("Who may preempt whom") {
  struct Case {
    RunDef victim;
    int victim_priority;
    RunDef urgent;
    int urgent_priority;
    bool preempts;
  };
  const RunDef main;
  const RunDef branch = {.scope = "refs/heads/x"};
  const RunDef other = {.repository = "other"};
  const RunDef fork = {.scope = "fork:refs/pull/1/head"};
  const std::vector<Case> cases = {
      {kNightly, 0, other, 0, true},  {kNightly, 0, branch, 0, true},
      {main, -1, other, 0, true},     {main, 0, main, 1, true},
      {branch, 0, main, 1, true},     {branch, 0, branch, 1, true},
      {main, -2, main, -1, true},     {main, 0, main, 0, false},
      {kNightly, 1, main, 0, false},  {kNightly, 0, kNightly, 0, false},
      {kNightly, 0, main, -1, false}, {main, 0, other, 1000, false},
      {main, 0, branch, 1000, false}, {main, -2, other, -1, false},
      {fork, -1, fork, 1000, false}};
  for (size_t index = 0; index < cases.size(); ++index) {
    CAPTURE(index);
    const Case& tried = cases[index];
    PreemptionRig rig;
    rig.AddHost("h", {.pool = tried.victim.scope == fork.scope ? "forks" : ""});
    rig.SubmitLong({{.name = "victim", .priority = tried.victim_priority}}, tried.victim);
    REQUIRE(rig.Running() == "victim@h");
    rig.Submit({{.name = "urgent", .priority = tried.urgent_priority}}, tried.urgent);
    rig.Wait(Minutes(5));
    CHECK(rig.Stopping() == (tried.preempts ? "victim" : ""));
  }
}

TEST_CASE_METHOD(PreemptionRig, "A run does not preempt its own jobs") {
  AddHost("h", {.cpus = 2});
  SubmitLong({{"first"}, {.name = "low", .priority = -1}, {"high", {"first"}, "", 2}}, {});
  Finish("first");
  CHECK(Stopping().empty());
}

TEST_CASE_METHOD(PreemptionRig, "Another repository's job is not named to its victim") {
  AddHost("h");
  SubmitLong({{"night"}});
  Submit({{"push"}}, {.repository = "other"});
  REQUIRE(Stopping() == "night");
  CHECK(AttemptOf("night").stop_reason == "preempted for a job of another repository");
}

TEST_CASE_METHOD(PreemptionRig, "What is not safe to stop is left alone") {
  AddHost("h");
  Teach("night", Hours(4));
  std::string exposure;
  RunId run{};
  SECTION("it is not repeatable") {
    run = Submit({{"night"}}, kNightly);
    exposure = "never preempted";
  }
  SECTION("it is uploading") {
    run = SubmitLong({{"night"}});
    BeginUpload("night", "h");
    exposure = "it is uploading";
  }
  SECTION("somebody is in it, even after a restart") {
    run = SubmitLong({{"night"}});
    v1::AttachResponse order;
    order.add_shells()->set_attempt_id(AttemptOf("night").assignment.attempt_id());
    Ok(scheduler().Tell("h", order));
    Restart();
    AttachAll();
    exposure = "opened a shell";
  }
  SECTION("a job that shares it is not repeatable") {
    run = SubmitLong({{.name = "night", .key = "k"}});
    Submit({{.name = "night", .key = "k"}}, kNightly);
    exposure = "a job that shares its build";
  }
  SECTION("a push waits for the same build") {
    run = SubmitLong({{.name = "night", .key = "k"}});
    SubmitLong({{.name = "night", .key = "k"}}, {.scope = "refs/heads/x"});
    exposure = "it is safe to repeat";
  }
  Submit({{"push"}});
  Wait(Hours(1));
  CHECK(Stopping().empty());
  CHECK_THAT(Exposure(run, "night"), Has(exposure));
}

TEST_CASE("The server can turn preemption off") {
  PreemptionRig rig({.policies = {.preempt = false}});
  rig.AddHost("h");
  rig.SubmitLong({{"night"}});
  rig.Submit({{.name = "push", .priority = 9}});
  CHECK(rig.Stopping().empty());
}

TEST_CASE_METHOD(PreemptionRig, "Joining a protected build gives it no power over others") {
  AddHost("h");
  const RunDef joiner = {.scope = GENERATE("fork:refs/pull/1/head", "refs/heads/x")};
  SubmitLong({{"running"}}, {});
  SubmitLong({{.name = "night", .key = "k"}});
  SubmitLong({{.name = "night", .key = "k", .priority = 1000}}, joiner);
  Wait(Minutes(5));
  CHECK(Stopping().empty());
}

TEST_CASE_METHOD(PreemptionRig, "A fork cannot shield a build, nor take the room made by it") {
  AddHost("h");
  SubmitLong({{.name = "night", .key = "k"}});
  Submit({{.name = "night", .key = "k", .priority = 1000}}, {.scope = "fork:refs/pull/1/head"});
  Submit({{"push"}});
  REQUIRE(Stopping() == "night");
  Stopped("night");
  CHECK(Running() == "push@h");
}

TEST_CASE_METHOD(PreemptionRig, "The victims are those that lose least") {
  SECTION("the newest, on whichever host") {
    AddHost("h1");
    AddHost("h2");
    SubmitLong({{"old"}});
    Wait(Minutes(20));
    SubmitLong({{"new"}});
    Submit({{"push"}});
    CHECK(Stopping() == "new");
  }
  SECTION("an older one whose units are in the compiler cache") {
    AddHost("h", {.cpus = 2});
    SubmitLong({{.name = "cached", .hosts = 1}});
    Wait(Minutes(10));
    SubmitLong({{"plain"}});
    Wait(Minutes(10));
    Submit({{"push"}});
    CHECK(Stopping() == "cached");
  }
  SECTION("one large one, in place of two that lose more together") {
    AddHost("h", {.cpus = 4});
    SubmitLong({{.name = "large", .cpus = 2}});
    Wait(Minutes(2));
    SubmitLong(Copies(2, {"small"}));
    Wait(Minutes(10));
    Submit({{.name = "push", .cpus = 2}});
    CHECK(Stopping() == "large");
  }
  SECTION("none whose room is of no use") {
    AddHost("h", {.cpus = 16, .gpus = 1});
    SubmitLong({{.name = "device", .gpus = 1}});
    Wait(Minutes(2));
    SubmitLong({{"plain"}});
    Submit({{.name = "push", .gpus = 1}});
    CHECK(Stopping() == "device");
  }
  SECTION("none, if all of them together leave too little room") {
    AddHost("h", {.cpus = 2});
    SubmitLong({{"night"}});
    Submit({{"kept"}});
    Submit({{.name = "push", .cpus = 2}});
    CHECK(Stopping().empty());
  }
}

TEST_CASE_METHOD(PreemptionRig, "Hours of work are not thrown away to spare a short wait") {
  AddHost("h");
  SubmitLong({{"night"}});
  Wait(Hours(3) + Minutes(50));
  Submit({{"push"}});
  Wait(Hours(3));
  CHECK(Stopping().empty());
  // The forecast was wrong, and the wait so far now stands in for it.
  Wait(Hours(1));
  CHECK(Stopping() == "night");
}

TEST_CASE_METHOD(PreemptionRig, "A job that waits by choice, for a warm host, stops nothing") {
  AddHost("warm");
  GiveCache("warm", "ccache");
  Teach("busy", Minutes(8));
  Teach("push", Minutes(5), Minutes(60));
  Submit({{"busy"}});
  AddHost("h");
  SubmitLong({{"night"}});
  AddHost("cold");
  const RunId push = Submit({{.name = "push", .cache = "ccache"}});
  Wait(Minutes(5));
  CHECK(States(push) == "queued");
  CHECK(Stopping().empty());
}

TEST_CASE_METHOD(PreemptionRig, "The room goes to the job that it was made for") {
  AddHost("h", {.cpus = 2});
  SubmitLong(Copies(2, {"night"}));
  Submit({{.name = "push", .cpus = 2}});
  REQUIRE(Stopping() == "night0 night1");
  Submit({{.name = "later", .priority = 5}}, {.repository = "other"});
  Stopped("night0");
  SECTION("as it is") {}
  SECTION("after a restart") {
    Restart();
    Wait(Seconds(10));
    AttachAll();
  }
  CHECK(Running() == "night1@h");
  Stopped("night1");
  CHECK(Running() == "push@h");
}

TEST_CASE_METHOD(PreemptionRig, "A restart neither loses an order to stop nor gives a second") {
  AddHost("h1");
  AddHost("h2");
  SubmitLong({{"old"}});
  Wait(Minutes(1));
  SubmitLong({{"new"}});
  for (auto& [name, agent] : agents) agent.deaf = true;
  Submit({{"push"}});
  REQUIRE(Stopping().empty());
  Restart();
  Attach("h1");
  CHECK(Stopping().empty());
  Attach("h2");
  CHECK(Stopping() == "new");
}

TEST_CASE_METHOD(PreemptionRig, "What happens while a victim stops") {
  AddHost("h");
  const RunId nightly = SubmitLong({{"night"}});
  const RunId push = Submit({{"push"}});
  REQUIRE(Stopping() == "night");
  SECTION("its success counts") {
    Finish("night");
    CHECK(State(nightly) == "succeeded");
    CHECK(Running() == "push@h");
  }
  SECTION("a failure of its own counts") {
    Finish("night", v1::FAILURE_KIND_SCRIPT);
    CHECK(State(nightly) == "failed");
  }
  SECTION("its run is cancelled") {
    Cancel(nightly);
    Stopped("night");
    CHECK(Endings(nightly, "night") == "cancelled");
    CHECK(Running() == "push@h");
  }
  SECTION("the urgent job is cancelled") {
    Cancel(push);
    Stopped("night");
    CHECK(Running() == "night@h");
  }
  SECTION("another host comes") {
    AddHost("spare");
    CHECK(Running() == "night@h push@spare");
  }
  SECTION("its agent is lost") {
    Detach("h");
    Wait(Minutes(3));
    CHECK(Endings(nightly, "night") == "preempted");
    CHECK(States(nightly) == "queued");
  }
}

TEST_CASE_METHOD(PreemptionRig, "A victim's helpers stop with it") {
  AddHost("h", {.cpus = 2});
  SubmitLong({{.name = "night", .hosts = 2}});
  AddHost("small");
  REQUIRE(Running() == "+night@small night@h");
  Submit({{.name = "push", .cpus = 2}});
  CHECK(Stopping() == "+night night");
  Stopped("+night");
  Restart();
  AttachAll();
  CHECK(Running() == "night@h");
}

TEST_CASE_METHOD(PreemptionRig, "An endless stream of pushes does not starve the nightly") {
  AddHost("h");
  const RunId nightly = SubmitLong({{.name = "night", .priority = GENERATE(0, -1)}});
  const absl::Time start = now();
  // A push comes every ten minutes and takes as long, so that one is always waiting.
  Submit({{"push"}});
  while (State(nightly) == "running") {
    REQUIRE(now() - start < kBackgroundDelay + Hours(5));
    Submit({{"push"}});
    if (!Stopping().empty()) Stopped("night");
    Wait(Minutes(10));
    if (Running() == "push@h") {
      Finish("push");
    } else if (Stopping().empty() && now() - AttemptOf("night").start >= Hours(4)) {
      Finish("night");
    }
    Restart();
    AttachAll();
  }
  CHECK(Endings(nightly, "night") == "preempted preempted preempted succeeded");
}

TEST_CASE_METHOD(PreemptionRig, "Attempts are stopped for 64 jobs at once") {
  for (int host = 0; host < 65; ++host) AddHost(absl::StrCat("h", host));
  SubmitLong(Copies(65, {"night"}));
  Submit(Copies(65, {"push"}));
  const std::string stopping = Stopping();
  CHECK(std::ranges::count(stopping, ' ') == 63);
  Stopped(stopping.substr(0, stopping.find(' ')));
  CHECK(std::ranges::count(Stopping(), ' ') == 63);
}

TEST_CASE_METHOD(PreemptionRig, "Borrowed room is taken back, down to the borrower's share") {
  const auto share = [this](const std::string& repository, int cpus) {
    v1::QuotaLimits limits;
    limits.set_millicpus(cpus * 1000);
    SetQuota({v1::OWNER_KIND_REPOSITORY, repository}, limits);
  };
  const RunDef lender = {.repository = "lender"};
  const auto stopping = [this] {
    Wait(Minutes(1));
    const std::string names = Stopping();
    return names.empty() ? 0 : 1 + std::ranges::count(names, ' ');
  };
  share("repo", 2);
  const int hosts = GENERATE(1, 4);
  for (int host = 0; host < hosts; ++host) AddHost(absl::StrCat("h", host), {.cpus = 4 / hosts});
  const RunId borrower = SubmitLong(Copies(4, {.name = "greedy", .priority = 9}), {});
  CHECK_THAT(Exposure(borrower, "greedy0"), Has("its room is borrowed"));
  if (hosts == 1) {
    Submit({{.name = "large", .cpus = 3}}, lender);
    CHECK(stopping() == 0);
    Submit({{.name = "fits", .cpus = 2}}, lender);
    CHECK(stopping() == 2);
    return;
  }
  SECTION("for an owner with no share") {
    Submit(Copies(4, {"wants"}), lender);
    CHECK(stopping() == 2);
    CHECK_THAT(AttemptOf(Stopping().substr(0, 7)).stop_reason, Has("borrowed beyond a quota"));
  }
  SECTION("only as far as the taker's own share goes") {
    share("lender", 1);
    Submit(Copies(4, {"wants"}), lender);
    CHECK(stopping() == 1);
    Stopped(Stopping());
    CHECK(stopping() == 0);
    CHECK_THAT(Running(), Has("wants0"));
  }
}

TEST_CASE_METHOD(PreemptionRig, "A machine that goes away hands back what is safe to repeat") {
  AddHost("spot", {.cpus = 3});
  const RunId run = SubmitLong({{"build"}, {"uploads"}}, {});
  const RunId deploy = Submit({{"deploy"}});
  BeginUpload("uploads", "spot");
  AddHost("other", {.cpus = 3});
  GiveNotice("spot");
  CHECK(Running() == "build@other build@spot deploy@spot uploads@spot");
  CHECK(Stopping() == "build");
  CHECK(AttemptOf("build@spot").stop_reason ==
        "handed back, as its machine is going away: spot notice");
  CHECK(Describe("spot").state() == v1::AGENT_STATE_DRAINING);
  CHECK(Describe("spot").reason() == "its machine is going away: spot notice");
  SECTION("an upload that ends in time counts") {
    Finish("uploads");
    CHECK(Endings(run, "uploads") == "succeeded");
  }
  SECTION("the rest follows when the machine has gone") {
    Detach("spot");
    CHECK(Endings(run, "uploads") == "handed_back");
    CHECK(Endings(deploy, "deploy").empty());
    Wait(Minutes(3));
    CHECK(Endings(deploy, "deploy") == "agent_lost");
  }
  SECTION("the server restarts, and the machine never comes back") {
    Restart();
    Attach("other");
    Wait(Minutes(3));
    CHECK(Endings(run, "uploads") == "handed_back");
  }
  SECTION("a host fault on the way down is nobody's") {
    Finish("uploads", v1::FAILURE_KIND_HOST_FAULT);
    CHECK(Endings(run, "uploads") == "handed_back");
    CHECK(scheduler().fleet().agents().at("spot").record.faults() == 0);
  }
  SECTION("the notice is withdrawn") {
    Stopped("build@spot");
    GiveNotice("spot", "");
    CHECK(Describe("spot").state() == v1::AGENT_STATE_READY);
    CHECK(Endings(run, "build") == "handed_back");
  }
}

TEST_CASE_METHOD(PreemptionRig, "A job is handed back ten times at most") {
  AddHost("spot");
  const RunId run = SubmitLong({{"build"}}, {});
  for (int round = 0; round < kMostHandBacks; ++round) {
    GiveNotice("spot");
    REQUIRE(Stopping() == "build");
    Stopped("build");
    GiveNotice("spot", "");
  }
  GiveNotice("spot");
  CHECK(Stopping().empty());
  CHECK(States(run) == "running");
}

TEST_CASE_METHOD(PreemptionRig, "An agent cannot claim free retries for a job") {
  AddHost("h");
  const RunId run = SubmitLong({{"build"}});
  for (int attempt = 0; attempt < 3; ++attempt) Finish("build", v1::FAILURE_KIND_PREEMPTED);
  CHECK(Endings(run, "build") == "agent_lost agent_lost agent_lost");
  CHECK(State(run) == "failed");
}

}  // namespace
}  // namespace buildml::server
