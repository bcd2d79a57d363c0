// Which hosts a job may have, and whose word counts for an attempt.

#include <limits>

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

JobDef InPool(const std::string& name, const std::string& pool) {
  return {.name = name,
          .edit = [pool](v1::JobSpec& spec) { spec.mutable_requirements()->add_pools(pool); }};
}

v1::AttachRequest ReportOn(const FakeAttempt& attempt, v1::AttemptPhase phase) {
  v1::AttachRequest message;
  v1::AttemptReport& report = *message.add_attempts();
  report.set_attempt_id(attempt.assignment.attempt_id());
  report.set_execution_id(attempt.assignment.execution_id());
  report.set_phase(phase);
  return message;
}

TEST_CASE_METHOD(Rig, "A job runs only in its pools") {
  AddHost("plain", {.cpus = 4});
  const RunId run = Submit({InPool("a", "release"), InPool("b", "default")});
  CHECK(Running() == "b@plain");
  CHECK_THAT(JobOf(run, "a").reason(),
             Has("only in the pool \"release\" and the host is in \"default\""));
  AddHost("safe", {.pool = "release"});
  CHECK(Running() == "a@safe b@plain");
}

TEST_CASE_METHOD(Rig, "Forks and other runs never share a host, whatever their jobs ask for") {
  AddHost("outside", {.cpus = 8, .pool = "forks"});
  const RunId own = Submit({{"any"}, InPool("misled", "forks")});
  CHECK(Running().empty());
  CHECK_THAT(Explain(own, "any").hosts(0).reason(), Has("takes only forks' jobs"));
  AddHost("inside", {.cpus = 8});
  Submit({{"fork"}, InPool("sly", "default")}, {.scope = "fork:refs/pull/1/head"});
  CHECK(Running() == "any@inside fork@outside sly@outside");
  Finish("fork");
  CHECK_FALSE(profiles["fork"].has_warm_time());
}

TEST_CASE_METHOD(Rig, "A job gets only a device that can run its wheels") {
  AddHost("old", {.gpus = 1, .gpu_arch = "sm_75"});
  const RunId run =
      Submit({{.name = "test", .gpus = 1, .edit = [](v1::JobSpec& spec) {
                 auto& wheel = *spec.mutable_requirements()->mutable_accelerator()->add_wheels();
                 wheel.set_file_name("k.whl");
                 wheel.add_gpu_code("sm_80");
               }}});
  CHECK_THAT(JobOf(run, "test").reason(),
             Has("k.whl has code for sm_80, which the host's sm_75 cannot run"));
  AddHost("new", {.gpus = 1, .gpu_arch = "sm_86"});
  CHECK(Running() == "test@new");
}

TEST_CASE_METHOD(Rig, "A host job that starts containers needs an engine too") {
  FakeAgent& agent = AddHost("h");
  const RunId run = Submit({{.name = "a", .edit = [](v1::JobSpec& spec) {
                               spec.clear_image();
                               spec.set_engine(true);
                             }}});
  CHECK_THAT(JobOf(run, "a").reason(), Has("--allow-host-jobs"));
  agent.host.set_allows_host_jobs(true);
  agent.host.clear_engine();
  Announce("h");
  CHECK_THAT(JobOf(run, "a").reason(), Has("no container engine"));
}

TEST_CASE_METHOD(Rig, "A failed wheel check or a full workspace is not tried again") {
  AddHost("h");
  const RunId run = Submit({{.name = "a", .script_retries = 3}});
  Finish("a", GENERATE(v1::FAILURE_KIND_WHEEL_CHECK, v1::FAILURE_KIND_DISK_LIMIT));
  CHECK(State(run) == "failed");
}

TEST_CASE_METHOD(Rig, "An agent's word counts for nothing on another's attempt") {
  AddHost("h");
  const RunId run = Submit({{"a"}});
  AddHost("other");
  const FakeAttempt attempt = AttemptOf("a");
  if (GENERATE(false, true)) {
    Detach("h");
    Ok(scheduler().DrainAgent("other", ""));
    Wait(absl::Hours(1));
  }
  const std::string before = States(run);
  Send("other", ReportOn(attempt, v1::ATTEMPT_PHASE_UPLOADING));
  Send("other", ReportOn(attempt, v1::ATTEMPT_PHASE_ENDED));
  CHECK(States(run) == before);
  CHECK(ExecutionOf(run, "a").attempts(0).agent() == "h");
}

TEST_CASE_METHOD(Rig, "Whoever takes an agent's name cannot answer for its attempts") {
  FakeAgent& agent = AddHost("h");
  const RunId run = Submit({{"a"}});
  const FakeAttempt attempt = AttemptOf("a");
  Ok(scheduler().DrainAgent("h", ""));
  Detach("h");
  if (GENERATE(false, true)) Wait(absl::Hours(1));
  Restart();
  SECTION("after it was removed") { Ok(scheduler().RemoveAgent("h", now())); }
  SECTION("with another identity") { agent.instance = "second"; }
  SECTION("in another pool") { agent.host.set_pool("forks"); }
  agent.host.set_problem("it takes no new job");
  Attach("h");
  Restart();
  AttachAll();
  Finish("h", attempt.assignment.attempt_id(), {});
  CHECK(States(run) == "queued");
}

TEST_CASE_METHOD(Rig, "Reports on unknown attempts are bounded, and free nothing") {
  AddHost("h");
  v1::AttachRequest message;
  for (int number = 0; number <= 10'000; ++number) {
    v1::AttemptReport& report = *message.add_attempts();
    report.set_attempt_id(absl::StrCat(number));
    report.mutable_grant()->set_millicpus(-1000);
  }
  Send("h", message);
  CHECK(Describe("h").jobs_size() == 1024);
  CHECK(Describe("h").allocated().millicpus() == 0);
}

TEST_CASE_METHOD(Rig, "The sizes that agents claim overflow nothing") {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  SECTION("of their hosts") {
    for (const char* name : {"h1", "h2"}) {
      AddHost(name).host.set_millicpus(kHuge);
      Announce(name);
    }
    CHECK(scheduler().fleet().capacity().millicpus > 0);
  }
  SECTION("of a job's peak memory") {
    AddHost("h", {.memory_gib = 8});
    Submit({{"a"}});
    v1::Outcome outcome = Failure(v1::FAILURE_KIND_OUT_OF_MEMORY, "");
    outcome.mutable_usage()->set_peak_memory_bytes(kHuge);
    Finish("h", AttemptOf("a").assignment.attempt_id(), outcome);
    CHECK(GrantOf("a").memory_bytes() == GiB(8).count());
  }
}

TEST_CASE_METHOD(Rig, "A waiting job is not told what failed on a suspended host") {
  AddHost("h");
  Submit({{"a"}}, {.repository = "private"});
  for (int fault = 0; fault < 3; ++fault) {
    Finish("h", AttemptOf("a").assignment.attempt_id(),
           Failure(v1::FAILURE_KIND_HOST_FAULT, "a private image"));
  }
  v1::AttachRequest answer;
  answer.mutable_probe_result()->set_problem("a private image");
  Send("h", answer);
  const RunId run = Submit({{"b"}});
  CHECK_THAT(Describe("h").reason(), Has("a private image"));
  CHECK_THAT(JobOf(run, "b").reason(), Has("suspended") && !Has("private"));
  CHECK_THAT(Explain(run, "b").hosts(0).reason(), Has("suspended") && !Has("private"));
}

TEST_CASE_METHOD(Rig, "A copy of a busy agent cannot take its place") {
  AddHost("h");
  const v1::AttachRequest copy = HelloOf("h");
  const RunId run = Submit({{"a"}});
  CHECK(absl::IsAlreadyExists(scheduler().OnAttach(copy, now())));
  Finish("a");
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(Rig, "An order is not sent again to a host that has given its device to another") {
  FakeAgent& agent = AddHost("h", {.cpus = 2, .gpus = 1});
  agent.deaf = true;
  const RunId run = Submit({{.name = "a", .gpus = 1}});
  Detach("h");
  v1::Assignment& unknown = agent.attempts["unknown"].assignment;
  unknown.set_attempt_id("unknown");
  unknown.mutable_spec()->set_script("unknown");
  unknown.mutable_grant()->add_device_ids("gpu0");
  Attach("h");
  CHECK(Running() == "unknown@h");
  Finish("unknown");
  CHECK(States(run) == "running");
}

TEST_CASE_METHOD(Rig, "An agent newer than the server is told the server's version") {
  FakeAgent& agent = AddHost("h");
  agent.welcome.Clear();
  v1::AttachRequest message = HelloOf("h");
  message.mutable_hello()->set_protocol_version(kProtocolVersion + 1);
  Ok(scheduler().OnAttach(message, now()));
  Settle();
  CHECK(agent.welcome.protocol_version() == kProtocolVersion);
}

TEST_CASE_METHOD(Rig, "An ephemeral agent has one job, and is then forgotten") {
  AddHost("h", {.cpus = 8, .ephemeral = true});
  const RunId run = Submit({{"a"}, {"b"}});
  Restart();
  AttachAll();
  CHECK(Running() == "a@h");
  CHECK_THAT(JobOf(run, "b").reason(), Has("has had its one job"));
  SECTION("when it leaves") {
    Finish("a");
    CHECK(Running().empty());
    Detach("h");
  }
  SECTION("when its lease runs out") {
    Detach("h");
    Wait(absl::Minutes(3));
    CHECK(States(run) == "queued queued");
  }
  Restart();
  CHECK(scheduler().fleet().agents().empty());
}

TEST_CASE_METHOD(Rig, "A held job says until when, and teaches nothing of its time") {
  AddHost("h");
  const RunId run = Submit(
      {{.name = "a", .edit = [](v1::JobSpec& s) { s.mutable_hold()->set_before_script(true); }}});
  v1::AttachRequest held = ReportOn(AttemptOf("a"), v1::ATTEMPT_PHASE_RUNNING);
  *held.mutable_attempts(0)->mutable_hold_time_left() = ToProto(absl::Minutes(30));
  const absl::Time end = now() + absl::Minutes(30);
  for (int repeat = 0; repeat < 2; ++repeat) {
    Send("h", held);
    Wait(absl::Minutes(10));
  }
  CHECK(FromProto(ExecutionOf(run, "a").attempts(0).hold_end_time()) == end);
  CHECK_THAT(JobOf(run, "a").reason(), Has("held for a shell until"));
  Send("h", ReportOn(AttemptOf("a"), v1::ATTEMPT_PHASE_RUNNING));
  CHECK(JobOf(run, "a").reason().empty());
  Finish("a");
  CHECK_FALSE(profiles["a"].has_warm_time());
}

TEST_CASE_METHOD(Rig, "Demand counts the waiting jobs and the hosts that could take them") {
  AddHost("h");
  const absl::Time first = now();
  Submit({{"running"}, {"a"}, {.name = "gpu", .gpus = 1, .asks_agent = true}});
  Wait(absl::Minutes(1));
  // No Pod could have this job, which makes no difference among hosts.
  Submit({{.name = "b",
           .edit = [](v1::JobSpec& spec) { spec.mutable_container()->set_privileged(true); }}});
  const std::vector<v1::Demand> demands = scheduler().ListDemand();
  REQUIRE(demands.size() == 2);
  for (const v1::Demand& demand : demands) {
    const bool gpu = demand.requirements().has_accelerator();
    CHECK(demand.runner() == "container");
    CHECK(demand.jobs() == (gpu ? 1 : 2));
    CHECK(demand.fitting_hosts() == (gpu ? 0 : 1));
    CHECK(FromProto(demand.oldest_queue_time()) == first);
  }
}

TEST_CASE_METHOD(Rig, "A lease does not run out while the server stands still") {
  AddHost("h");
  const RunId run = Submit({{"a"}});
  Detach("h");
  scheduler().Advance(now() + absl::Hours(5));
  Commit();
  CHECK(States(run) == "running");
}

TEST_CASE_METHOD(Rig, "A job with a volume goes to the one host that allows it") {
  for (const char* name : {"h1", "h2", "h3"}) AddHost(name);
  const auto with_volume = [](v1::JobSpec& spec) {
    v1::Volume& volume = *spec.mutable_container()->add_volumes();
    volume.set_source("/data");
    volume.set_writable(true);
  };
  const RunId run = Submit({{.name = "a", .edit = with_volume}});
  CHECK_THAT(JobOf(run, "a").reason(), Has("/data, which is not among the agent's"));
  for (const std::string name : {"h1", "h2"}) {
    v1::AllowedVolume& allowed = *agents.at(name).host.add_volumes();
    allowed.set_path("/data");
    allowed.set_writable(name == "h2");
    Announce(name);
  }
  CHECK(Running() == "a@h2");
}

TEST_CASE_METHOD(Rig, "A job with Git LFS files waits for an agent that can write them") {
  AddHost("h");
  const auto with_lfs = [](v1::JobSpec& spec) { spec.add_checkouts()->set_verbatim_tree("tree"); };
  const RunId run = Submit({{.name = "a", .edit = with_lfs}});
  CHECK_THAT(JobOf(run, "a").reason(), Has("must be upgraded"));
  agents.at("h").host.set_writes_exact_source(true);
  Announce("h");
  CHECK(Running() == "a@h");
}

TEST_CASE_METHOD(Rig, "A job waits for an agent that has its steps, reports or optional outputs") {
  AddHost("h");
  const RunId run =
      Submit({{.name = "a", .edit = [](v1::JobSpec& spec) { spec.add_steps(); }},
              {.name = "b", .edit = [](v1::JobSpec& spec) { spec.add_junit_reports("*.xml"); }},
              {.name = "c", .edit = [](v1::JobSpec& spec) { spec.add_optional_outputs("logs"); }},
              {.name = "d",
               .edit = [](v1::JobSpec& spec) { spec.set_finally_script("$BUILDML_RESULT"); }}});
  for (const char* name : {"a", "b", "c", "d"}) {
    CHECK_THAT(JobOf(run, name).reason(), Has("must be upgraded"));
  }
  agents.at("h").host.set_runs_steps(true);
  Announce("h");
  CHECK_THAT(Running(), Has("a@h"));
}

TEST_CASE_METHOD(Rig, "A job waits for an agent that has its IPC, ulimits or capabilities") {
  AddHost("h");
  const RunId run = Submit(
      {{.name = "a",
        .edit = [](v1::JobSpec& spec) { spec.mutable_container()->set_host_ipc(true); }},
       {.name = "b", .edit = [](v1::JobSpec& spec) { spec.mutable_container()->add_ulimits(); }},
       {.name = "c",
        .edit = [](v1::JobSpec& spec) { spec.mutable_container()->add_capabilities("KILL"); }}});
  for (const char* name : {"a", "b", "c"}) {
    CHECK_THAT(JobOf(run, name).reason(), Has("must be upgraded"));
  }
  agents.at("h").host.set_sets_kernel_options(true);
  Announce("h");
  CHECK_THAT(Running(), Has("a@h"));
}

TEST_CASE_METHOD(
    Rig, "A job with ID tokens waits for an agent that serves them, and no helper has any") {
  AddHost("h");
  AddHost("i");
  const auto edit = [](v1::JobSpec& spec) { (*spec.mutable_id_tokens())["aws"] = "sts"; };
  const RunId run = Submit({{.name = "a", .hosts = 2, .edit = edit}});
  CHECK_THAT(JobOf(run, "a").reason(), Has("id_tokens, and the host's agent must be upgraded"));
  for (const char* name : {"h", "i"}) {
    agents.at(name).host.set_serves_id_tokens(true);
    Announce(name);
  }
  CHECK(AttemptOf("a").assignment.spec().id_tokens().size() == 1);
  CHECK(AttemptOf("+a").assignment.spec().id_tokens().empty());
}

TEST_CASE_METHOD(Rig,
                 "A job with a credential helper's login waits for an agent that asks for it") {
  AddHost("h");
  const RunId run = Submit({{.name = "a", .edit = [](v1::JobSpec& spec) {
                               spec.mutable_requirements()->set_helper_logins(true);
                             }}});
  CHECK_THAT(JobOf(run, "a").reason(), Has("credential helper") && Has("must be upgraded"));
  agents.at("h").host.set_asks_for_logins(true);
  Announce("h");
  CHECK_THAT(Running(), Has("a@h"));
}

TEST_CASE_METHOD(Rig, "An attempt that is lost keeps the steps that were last reported") {
  AddHost("h");
  const RunId run = Submit({{"a"}});
  v1::AttachRequest report = ReportOn(AttemptOf("a"), v1::ATTEMPT_PHASE_RUNNING);
  report.mutable_attempts(0)->add_steps()->set_state(v1::STEP_STATE_SUCCEEDED);
  report.mutable_attempts(0)->add_steps()->set_state(v1::STEP_STATE_RUNNING);
  Send("h", report);
  Wait(absl::Seconds(1));
  CHECK(ExecutionOf(run, "a").attempts(0).steps_size() == 2);
  Detach("h");
  Wait(absl::Minutes(10));
  const v1::Attempt lost = ExecutionOf(run, "a").attempts(0);
  CHECK(lost.steps().empty());
  REQUIRE(lost.outcome().steps_size() == 2);
  CHECK(lost.outcome().steps(1).state() == v1::STEP_STATE_FAILED);
}

}  // namespace
}  // namespace buildml::server
