#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/scheduler/pools.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

constexpr v1::FailureKind kStopped = v1::FAILURE_KIND_CANCELLED;

void AddIdleHosts(Rig& rig, int count, const HostDef& host = {}) {
  for (int number = 1; number <= count; ++number) rig.AddHost(absl::StrCat("h", number), host);
}

// "h2:running h3:script": the stored helpers of a job's attempt, each with its phase or failure.
std::string HelpersOf(const Rig& rig, RunId run, const std::string& job, int attempt = 0) {
  std::vector<std::string> words;
  for (const v1::Attempt& helper : rig.ExecutionOf(run, job).attempts(attempt).helpers()) {
    const v1::Outcome& outcome = helper.outcome();
    const std::string end = Succeeded(outcome) ? "succeeded" : EnumWord(outcome.failure());
    words.push_back(helper.agent() + ":" + (helper.has_outcome() ? end : EnumWord(helper.phase())));
  }
  return absl::StrJoin(words, " ");
}

TEST_CASE("Idle hosts help a job, one helper each, also those that become idle later") {
  Rig rig;
  AddIdleHosts(rig, 2, {.cpus = 4});
  const RunId run = rig.Submit({{.name = "a", .hosts = 3}});
  CHECK(rig.Running() == "+a@h2 a@h1");
  CHECK(rig.Describe("h2").jobs(0) == "a (helper)");
  CHECK(rig.Describe("h2").allocated().millicpus() == 1000);
  rig.AddHost("h3");
  rig.AddHost("h4");
  CHECK(HelpersOf(rig, run, "a") == "h2:running h3:running");

  rig.Finish("a");
  CHECK(rig.State(run) == "succeeded");
  CHECK(HelpersOf(rig, run, "a") == "h2:cancelled h3:cancelled");
  CHECK(rig.AttemptOf("+a@h2").told_to_stop);
  CHECK(rig.Describe("h3").jobs(0) == "a (helper, being stopped)");
  rig.Finish("+a@h3", kStopped);
  CHECK(rig.Describe("h3").jobs().empty());
  CHECK(rig.agents["h3"].attempts.empty());
}

TEST_CASE("A helper gets no secrets, named caches, hold or devices, and verifies nothing") {
  Rig rig;
  rig.AddHost("gpu1", {.gpus = 1});
  rig.AddHost("gpu2", {.gpus = 1});
  rig.AddHost("plain");
  const auto edit = [](v1::JobSpec& spec) {
    spec.add_secrets()->set_name("token");
    spec.mutable_hold()->set_on_failure(true);
    spec.mutable_compile()->set_verify_share(0.05);
  };
  rig.Submit({{.name = "a", .gpus = 1, .hosts = 2, .cache = "pip", .edit = edit}});
  REQUIRE(rig.Running() == "+a@plain a@gpu1");
  CHECK(rig.AttemptOf("a").assignment.spec().secrets_size() == 1);
  const v1::Assignment& order = rig.AttemptOf("+a").assignment;
  CHECK(rig.AttemptOf("a").assignment.spec().compile().verify_share() > 0);
  CHECK(order.spec().compile().verify_share() == 0);
  CHECK(order.spec().secrets().empty());
  CHECK(order.spec().caches().empty());
  CHECK_FALSE(order.spec().has_hold());
  CHECK_FALSE(order.spec().requirements().has_accelerator());

  rig.Finish("+a", v1::FAILURE_KIND_SCRIPT);
  CHECK(rig.GrantOf("+a@gpu2").device_ids().empty());
}

TEST_CASE("Only a host that could run the job, and is in service to stay, helps it") {
  Rig rig;
  rig.AddHost("main", {.cpus = 2});
  const auto edit = [](v1::JobSpec& spec) { spec.mutable_requirements()->add_barred_pools("own"); };
  const RunId run = rig.Submit(
      {{.name = "a", .cpus = 2, .memory_gib = 8, .disk_gib = 8, .hosts = 20, .edit = edit}});
  rig.AddHost("few-cpus", {.cpus = 1});
  rig.AddHost("little-memory", {.cpus = 2, .memory_gib = 4});
  rig.AddHost("little-disk", {.cpus = 2, .disk_gib = 4});
  rig.AddHost("arm", {.cpus = 2, .arch = "aarch64"});
  rig.AddHost("barred", {.cpus = 2, .pool = "own"});
  rig.AddHost("forks", {.cpus = 2, .pool = kForkPool});
  rig.AddHost("ephemeral", {.cpus = 2, .ephemeral = true});
  rig.AddHost("no-cache", {.cpus = 2, .caches_compiles = false});
  CHECK(rig.Running() == "a@main");

  rig.AddHost("fit", {.cpus = 2});
  Ok(rig.scheduler().DrainAgent("fit", ""));
  rig.Settle();
  CHECK(rig.AttemptOf("+a@fit").told_to_stop);
  rig.Finish("+a", kStopped);
  CHECK(rig.Running() == "a@main");
  Ok(rig.scheduler().ResumeAgent("fit"));
  rig.Settle();
  CHECK(HelpersOf(rig, run, "a") == "fit:cancelled fit:running");
}

TEST_CASE("A job displaces a helper, and starts once it is gone") {
  Rig rig;
  AddIdleHosts(rig, 3);
  const RunId helped = rig.Submit({{.name = "a", .hosts = 3}});
  const RunId run = rig.Submit({{.name = "b"}});
  CHECK(rig.States(run) == "queued");
  CHECK(rig.AttemptOf("+a@h2").told_to_stop);
  const v1::QueueExplanation why = rig.Explain(run, "b");
  CHECK(why.hosts(1).reason() == "helpers are being stopped to make room for this job");
  CHECK(why.hosts(2).reason() == "the job starts on h2 once helpers there have stopped");
  rig.Wait(absl::Minutes(1));
  CHECK_FALSE(rig.AttemptOf("+a@h3").told_to_stop);

  v1::Outcome outcome = Failure(kStopped, "cancelled");
  outcome.mutable_compile()->set_misses(7);
  rig.Finish("h2", rig.AttemptOf("+a@h2").assignment.attempt_id(), outcome);
  CHECK(rig.Running() == "+a@h3 a@h1 b@h2");
  const v1::Outcome stored = rig.ExecutionOf(helped, "a").attempts(0).helpers(0).outcome();
  CHECK(stored.message() == "it gave way to a job");
  CHECK(stored.compile().misses() == 7);
  rig.Finish("b");
  CHECK(HelpersOf(rig, helped, "a") == "h2:cancelled h3:running h2:running");
}

TEST_CASE("Several jobs displace helpers at once, and no more than they need") {
  Rig rig;
  rig.AddHost("h1", {.cpus = 3});
  rig.Submit(Copies(3, {.name = "a", .hosts = 2}));
  rig.AddHost("h2", {.cpus = 3});
  REQUIRE(rig.Running() == "+a0@h2 +a1@h2 +a2@h2 a0@h1 a1@h1 a2@h1");
  rig.Submit(Copies(2, {.name = "b"}));
  CHECK_FALSE(rig.AttemptOf("+a0").told_to_stop);
  CHECK(rig.AttemptOf("+a1").told_to_stop);
  CHECK(rig.AttemptOf("+a2").told_to_stop);
}

TEST_CASE("The room that helpers leave is kept for the job that displaced them") {
  Rig rig;
  rig.AddHost("h1");
  rig.Submit({{.name = "a", .hosts = 2}});
  rig.AddHost("h2", {.cpus = 2});
  rig.Submit({{.name = "large", .cpus = 2, .priority = 1}, {.name = "small"}});
  CHECK(rig.Running() == "+a@h2 a@h1");
  rig.Finish("+a", kStopped);
  CHECK(rig.Running() == "a@h1 large@h2");
}

TEST_CASE("A job displaces a helper for a much better host, and not for an equal one") {
  Rig rig;
  AddIdleHosts(rig, 3);
  rig.Submit({{.name = "a", .hosts = 2}});
  rig.Submit({{.name = "b"}});
  CHECK(rig.Running() == "+a@h2 a@h1 b@h3");
  CHECK_FALSE(rig.AttemptOf("+a").told_to_stop);
  rig.Finish("b");

  rig.GiveCache("h2", "cargo");
  rig.Teach("c", absl::Minutes(1), absl::Minutes(30));
  rig.Submit({{.name = "c", .cache = "cargo"}});
  rig.Finish("+a", kStopped);
  CHECK(rig.Running() == "+a@h3 a@h1 c@h2");
}

TEST_CASE("No helper starts on a host that a queued job waits for") {
  Rig rig;
  rig.AddHost("large", {.cpus = 4});
  rig.Submit({{.name = "blocker"}});
  const RunId waiting = rig.Submit({{.name = "whole", .cpus = 4}});
  AddIdleHosts(rig, 2);
  rig.Submit({{.name = "a", .hosts = 3}});
  CHECK(rig.Running() == "+a@h2 a@h1 blocker@large");
  rig.Cancel(waiting);
  CHECK(rig.Running() == "+a@h2 +a@large a@h1 blocker@large");
}

TEST_CASE("Jobs share the idle hosts") {
  Rig rig;
  AddIdleHosts(rig, 4);
  rig.Submit(Copies(2, {.name = "a", .hosts = 4}));
  CHECK(rig.Running() == "+a0@h3 +a1@h4 a0@h1 a1@h2");
}

TEST_CASE("Helpers do not count against fair share") {
  Rig rig;
  rig.AddHost("h1", {.cpus = 3});
  rig.Submit({{.name = "a", .hosts = 4}}, {.repository = "helped"});
  rig.Submit(Copies(2, {.name = "b"}), {.repository = "other"});
  for (const char* name : {"h2", "h3", "h4"}) rig.AddHost(name);
  rig.batching = true;
  rig.Submit(Copies(3, {.name = "late"}), {.repository = "other"});
  rig.Submit({{.name = "next"}}, {.repository = "helped"});
  rig.batching = false;
  rig.Settle();
  rig.Finish("+a@h2", kStopped);
  CHECK_THAT(rig.Running(), Has("next@h2"));
}

TEST_CASE("A helper's failure changes neither the job nor its host, and is not repeated there") {
  Rig rig({.faults_to_suspend = 1});
  AddIdleHosts(rig, 5);
  const RunId run = rig.Submit({{.name = "a", .hosts = 3}});
  rig.Finish("+a@h2", v1::FAILURE_KIND_HOST_FAULT);
  rig.Finish("+a@h3", v1::FAILURE_KIND_OUT_OF_MEMORY);
  CHECK(rig.Running() == "+a@h4 +a@h5 a@h1");
  CHECK(rig.Describe("h2").state() == v1::AGENT_STATE_READY);
  // As many have now failed as the job has hosts.
  rig.Finish("+a@h4", kStopped);
  rig.AddHost("h6");
  CHECK(HelpersOf(rig, run, "a") == "h2:host_fault h3:out_of_memory h4:agent_lost h5:running");
  rig.Finish("a");
  CHECK(rig.State(run) == "succeeded");
  CHECK(rig.ExecutionOf(run, "a").attempts_size() == 1);
  CHECK(rig.profiles["a"].raised_memory_bytes() == 0);
}

TEST_CASE("A helper's success is not the job's, and ends the need for helpers") {
  Rig rig;
  AddIdleHosts(rig, 3);
  const RunId run = rig.Submit({{.name = "a", .key = "k", .hosts = 2}});
  v1::Outcome outcome;
  outcome.add_outputs()->set_path("wheel");
  (*outcome.mutable_images())["image"] = "digest";
  rig.Finish("h2", rig.AttemptOf("+a").assignment.attempt_id(), outcome);
  CHECK(rig.Running() == "a@h1");
  CHECK(rig.States(run) == "running");
  CHECK(HelpersOf(rig, run, "a") == "h2:succeeded");
  const v1::Outcome stored = rig.ExecutionOf(run, "a").attempts(0).helpers(0).outcome();
  CHECK((stored.outputs().empty() && stored.images().empty()));
  rig.Finish("a", v1::FAILURE_KIND_SCRIPT);
  CHECK(rig.State(run) == "failed");
}

TEST_CASE("Helpers are stopped as soon as their job is cancelled") {
  Rig rig;
  AddIdleHosts(rig, 2);
  const RunId run = rig.Submit({{.name = "a", .hosts = 2}});
  rig.Cancel(run);
  CHECK(rig.AttemptOf("+a").told_to_stop);
  rig.Finish("+a", kStopped);
  rig.Restart();
  rig.AttachAll();
  CHECK(rig.Running() == "a@h1");
}

TEST_CASE("The retry of a lost attempt takes the place of its helper, and has helpers of its own") {
  Rig rig;
  AddIdleHosts(rig, 2);
  const RunId run = rig.Submit({{.name = "a", .hosts = 2}});
  rig.Detach("h1");
  rig.agents["h1"].attempts.clear();
  rig.Wait(absl::Minutes(3));
  CHECK(HelpersOf(rig, run, "a") == "h2:cancelled");
  CHECK(rig.States(run) == "queued");
  rig.Finish("+a");
  CHECK(rig.Running() == "a@h2");
  rig.Attach("h1");
  CHECK(HelpersOf(rig, run, "a", 1) == "h1:running");
}

TEST_CASE("A lost helper is replaced, and is stopped if it comes back") {
  Rig rig;
  AddIdleHosts(rig, 3);
  const RunId run = rig.Submit({{.name = "a", .hosts = 2}});
  rig.Detach("h2");
  rig.Wait(absl::Minutes(3));
  CHECK(HelpersOf(rig, run, "a") == "h2:agent_lost h3:running");
  rig.Attach("h2");
  CHECK(rig.AttemptOf("+a@h2").told_to_stop);
  CHECK(rig.Describe("h2").allocated().millicpus() == 1000);
  rig.Finish("+a@h2");
  CHECK(rig.States(run) == "running");
  rig.Detach("h3");
  Ok(rig.scheduler().RemoveAgent("h3", rig.now()));
  rig.Restart();
  CHECK(HelpersOf(rig, run, "a") == "h2:agent_lost h3:agent_lost");
}

TEST_CASE("Helpers go on through a restart, and one whose order was lost is started again") {
  Rig rig;
  AddIdleHosts(rig, 3);
  rig.agents["h3"].deaf = true;
  const RunId run = rig.Submit({{.name = "a", .hosts = 3}});
  rig.Restart();
  rig.AttachAll();
  CHECK(HelpersOf(rig, run, "a") == "h2:running h3:cancelled h3:running");
  CHECK_FALSE(rig.AttemptOf("+a@h2").told_to_stop);

  // The order to stop is lost too. The helper's resources must stay set aside.
  rig.agents["h2"].deaf = true;
  rig.Submit({{.name = "b"}});
  rig.Restart();
  rig.Attach("h2");
  CHECK(rig.AttemptOf("+a@h2").told_to_stop);
  CHECK(rig.Running() == "+a@h2 +a@h3 a@h1");
  rig.Finish("+a@h2", kStopped);
  CHECK(rig.Running() == "+a@h3 a@h1 b@h2");
}

TEST_CASE("A job prefers an agent with the compiler cache, and needs one to verify") {
  Rig rig;
  rig.AddHost("h1", {.caches_compiles = false});
  rig.AddHost("h2");
  rig.Submit({{.name = "a", .hosts = 1}});
  const auto verify = [](v1::JobSpec& spec) { spec.mutable_compile()->set_verify_share(0.05); };
  const RunId run =
      rig.Submit({{.name = "checked", .hosts = 1, .script_retries = 2, .edit = verify}});
  CHECK(rig.Running() == "a@h2");
  CHECK_THAT(rig.Explain(run, "checked").hosts(1).reason(), Has("has no compiler cache"));
  rig.Submit({{.name = "b", .hosts = 2}});
  rig.Finish("a");
  rig.Finish("checked", v1::FAILURE_KIND_COMPILE_CHECK);
  CHECK(rig.State(run) == "failed");
  // Helpers would be of no use to a job whose own agent does not read the cache.
  CHECK(rig.Running() == "b@h1");
}

TEST_CASE("A failed check of the compiler cache is no host fault") {
  Rig rig({.faults_to_suspend = 1});
  rig.AddHost("h1");
  rig.Submit({{.name = "a", .hosts = 1}});
  rig.Finish("a", v1::FAILURE_KIND_COMPILE_CHECK);
  CHECK(rig.Describe("h1").state() == v1::AGENT_STATE_READY);
}

}  // namespace
}  // namespace buildml::server
