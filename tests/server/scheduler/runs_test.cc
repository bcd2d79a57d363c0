// Runs and their jobs: the graph, cancelling, retrying, sharing, and concurrency groups.

#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

constexpr v1::FailureKind kScript = v1::FAILURE_KIND_SCRIPT;
constexpr v1::FailureKind kCancelled = v1::FAILURE_KIND_CANCELLED;

struct OneHost : Rig {
  OneHost() { AddHost("h", {.cpus = 8}); }
};

TEST_CASE_METHOD(OneHost, "A job starts when all that it needs has succeeded") {
  const RunId run = Submit({{"a"}, {"b", {"a"}}, {"c", {"a"}}, {"d", {"b", "c"}}});
  CHECK(States(run) == "running waiting waiting waiting");
  Finish("a");
  CHECK(Running() == "b@h c@h");
  Finish("b");
  CHECK(Running() == "c@h");
  Finish("c");
  CHECK(State(run) == "running");
  Finish("d");
  CHECK(State(run) == "succeeded");
  CHECK(RunOf(run).counts().succeeded() == 4);
  CHECK(scheduler().runs().empty());
  CHECK(agents["h"].attempts.empty());
}

TEST_CASE_METHOD(OneHost, "A failure skips what follows it and leaves the rest alone") {
  const RunId run = Submit({{"a"}, {"b", {"a"}}, {"c", {"b"}}, {"other"}});
  Finish("a", kScript);
  CHECK(States(run) == "failed skipped skipped running");
  CHECK(JobOf(run, "b").reason() == "it needs a, which failed");
  CHECK(JobOf(run, "c").reason() == "it needs b, which was skipped");
  Finish("other");
  CHECK(State(run) == "failed");
  CHECK(RunOf(run).reason() == "a failed");
}

TEST_CASE_METHOD(OneHost, "An allowed failure stops nothing") {
  const RunId run = Submit({{.name = "a", .allow_failure = true, .fail_fast = true},
                            {.name = "b", .needs = {"a"}, .fail_fast = true}});
  Finish("a", kScript);
  Finish("b");
  CHECK(States(run) == "failed succeeded");
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(OneHost, "A false condition skips a job, and a refusal fails it") {
  const RunId skipped = Submit({{.name = "a", .answer = Prepared::Skipped{}}, {"b", {"a"}}});
  CHECK(States(skipped) == "skipped skipped");
  CHECK(State(skipped) == "succeeded");
  const RunId refused = Submit({{.name = "a", .answer = Prepared::Refused{"no such image"}}});
  CHECK(JobOf(refused, "a").failure() == v1::FAILURE_KIND_SETUP);
  CHECK(JobOf(refused, "a").reason() == "no such image");
}

TEST_CASE_METHOD(OneHost, "fail_fast cancels the other cells only") {
  const RunId run = Submit({{.name = "x", .fail_fast = true},
                            {.name = "y", .fail_fast = true},
                            {.name = "z", .cpus = 8, .fail_fast = true},
                            {.name = "other"}});
  Finish("x", kScript);
  CHECK(States(run) == "failed running cancelled running");
  CHECK(AttemptOf("y").told_to_stop);
  CHECK_FALSE(AttemptOf("other").told_to_stop);
  Finish("y", kCancelled);
  Finish("other");
  CHECK(JobOf(run, "y").reason() == "x failed, and fail_fast is set");
  CHECK(State(run) == "failed");
}

TEST_CASE_METHOD(OneHost, "A cancelled run ends when its builds have stopped") {
  const RunId run = Submit({{.name = "a", .cpus = 8, .script_retries = 1}, {"b"}, {"c", {"a"}}});
  Cancel(run);
  CHECK(States(run) == "running cancelled cancelled");
  CHECK_THAT(ErrorOf(Retry(run)), Has("being cancelled"));
  SECTION("at once") { Finish("a", kCancelled); }
  SECTION("with a failure that would be retried") { Finish("a", kScript); }
  SECTION("after a restart") {
    agents["h"].attempts.begin()->second.told_to_stop = false;
    Restart();
    AttachAll();
    CHECK(AttemptOf("a").told_to_stop);
    Finish("a", kCancelled);
  }
  CHECK(States(run) == "cancelled cancelled cancelled");
  CHECK(State(run) == "cancelled");
  CHECK(Running().empty());
}

TEST_CASE_METHOD(OneHost, "Cancelling does not wait for an agent that is away") {
  const RunId run = Submit({{"a"}});
  Detach("h");
  Cancel(run);
  CHECK(State(run) == "cancelled");
  Attach("h");
  CHECK(AttemptOf("a").told_to_stop);
}

TEST_CASE_METHOD(OneHost, "Cancelling one job skips what needs it") {
  const RunId run = Submit({{"a"}, {"b", {"a"}}, {"c"}});
  Cancel(run, "a");
  Finish("a", kCancelled);
  Finish("c");
  CHECK(States(run) == "cancelled skipped succeeded");
  CHECK(RunOf(run).reason() == "a was cancelled");
}

TEST_CASE_METHOD(OneHost, "An evaluation that was overtaken is dropped") {
  slow_evaluation = true;
  const RunId run = Submit({{"a"}});
  Cancel(run);
  Ok(Retry(run));
  slow_evaluation = false;
  Settle();
  CHECK(Running() == "a@h");
}

TEST_CASE_METHOD(OneHost, "A retry runs what failed and what was skipped for it") {
  const RunId run = Submit({{"a"}, {"b", {"a"}}, {"c", {"b"}}});
  Finish("a");
  Finish("b", kScript);
  SECTION("by default") { Ok(Retry(run)); }
  SECTION("when the skipped job is named") { Ok(Retry(run, "c")); }
  CHECK(States(run) == "succeeded running waiting");
  CHECK(RunOf(run).attempt() == 2);
  CHECK_FALSE(RunOf(run).has_end_time());
  Finish("b");
  Finish("c");
  CHECK(State(run) == "succeeded");
  CHECK_THAT(ErrorOf(Retry(run)), Has("no job of the run failed"));
}

TEST_CASE_METHOD(OneHost, "A retry rebuilds an input that has expired") {
  const RunId run = Submit({{"a"}, {"b", {"a"}}});
  Finish("a");
  Finish("b", kScript);
  Ok(Retry(run, "", {0}));
  CHECK(States(run) == "running waiting");
}

TEST_CASE_METHOD(OneHost, "Retrying a job that succeeded builds it again and resets those after") {
  const RunId run = Submit({{"a", {}, "ka"}, {"b", {"a"}, "kb"}});
  CHECK_THAT(ErrorOf(Retry(run, "a")), Has("a has not ended"));
  Finish("a");
  CHECK_THAT(ErrorOf(Retry(run, "a")), Has("b would be reset"));
  Finish("b");
  Ok(Retry(run, "a"));
  CHECK(States(run) == "running waiting");
  Finish("a");
  CHECK(JobOf(run, "b").cached());
}

TEST_CASE_METHOD(OneHost, "A job can be retried while the rest of its run goes on") {
  const RunId run = Submit({{"a"}, {"b"}});
  Finish("a", kScript);
  Ok(Retry(run));
  CHECK(Running() == "a@h b@h");
}

TEST_CASE_METHOD(OneHost, "A run can be retried in the batch that ended it") {
  const RunId run = Submit({{"a"}});
  batching = true;
  Finish("a", kScript);
  Ok(Retry(run));
  Settle();
  CHECK(State(run) == "running");
  CHECK(Running() == "a@h");
}

TEST_CASE_METHOD(OneHost, "Equal jobs run once, and a later one is a hit") {
  const RunId first = Submit({{"a", {}, "k"}});
  const RunId second = Submit({{"a", {}, "k"}});
  CHECK(JobOf(second, "a").shared());
  records::ExecutionPlan plan = *executions().begin()->second.plan;
  plan.mutable_spec()->set_scope("refs/heads/x");
  CHECK(scheduler().Builder(plan) == first);
  Restart();
  AttachAll();
  const RunId third = Submit({{"a", {}, "k"}});
  CHECK(Running() == "a@h");
  Finish("a");
  for (const RunId run : {first, second, third}) CHECK(State(run) == "succeeded");
  const RunId hit = Submit({{"a", {}, "k"}});
  CHECK(RunOf(hit).counts().cached() == 1);
  CHECK(executions().size() == 1);
}

TEST_CASE_METHOD(OneHost, "A shared failure fails every subscriber and is not kept") {
  const RunId first = Submit({{"a", {}, "k"}});
  const RunId second = Submit({{"a", {}, "k"}});
  Finish("a", kScript);
  CHECK(State(first) == "failed");
  CHECK(State(second) == "failed");
  CHECK(States(Submit({{"a", {}, "k"}})) == "running");
}

TEST_CASE_METHOD(OneHost, "A shared build stops with its last subscriber, and is not joined then") {
  const RunId first = Submit({{"a", {}, "k"}});
  const RunId second = Submit({{"a", {}, "k"}});
  Cancel(first);
  CHECK(State(first) == "cancelled");
  CHECK_FALSE(AttemptOf("a").told_to_stop);
  Cancel(second);
  CHECK(AttemptOf("a").told_to_stop);
  Submit({{"a", {}, "k"}});
  CHECK(Running() == "a@h a@h");
}

TEST_CASE_METHOD(OneHost, "A run joins only builds of its own scope and the protected one") {
  const auto joins = [this](const std::string& key, const std::string& scope) {
    return JobOf(Submit({{"a", {}, key}}, {.scope = scope}), "a").shared();
  };
  CHECK_FALSE(joins("k", "refs/heads/x"));
  CHECK(joins("k", "refs/heads/x"));
  CHECK_FALSE(joins("k", "refs/heads/y"));
  CHECK_FALSE(joins("k", kProtectedScope));
  CHECK(joins("k", "refs/heads/z"));
  CHECK_FALSE(joins("", kProtectedScope));
  CHECK_FALSE(joins("", kProtectedScope));
}

TEST_CASE_METHOD(OneHost, "Runs of a concurrency group take turns") {
  const RunId first = Submit({{"a"}}, {.group = "g"});
  const RunId second = Submit({{"b"}}, {.group = "g"});
  const RunId third = Submit({{"c"}}, {.group = "g"});
  Submit({{"branch"}}, {.scope = "refs/heads/x", .group = "g"});
  CHECK(Running() == "a@h branch@h");
  CHECK(RunOf(third).reason() == "waiting for run 1 of its group");
  Restart();
  AttachAll();
  Finish("a", kScript);
  CHECK(RunOf(third).reason() == "waiting for run 2 of its group");
  Cancel(third);
  Ok(Retry(first));
  CHECK(State(first) == "waiting");
  Finish("b");
  CHECK(State(second) == "succeeded");
  CHECK(Running() == "a@h branch@h");
}

TEST_CASE_METHOD(OneHost, "A run that supersedes another inherits the builds they share") {
  const RunDef group = {.group = "g", .cancel_in_progress = true};
  const JobDef base = {"base", {}, "base"};
  const JobDef same = {"same", {"base"}, "same"};
  const RunId older = Submit({base, same, {"old", {}, "old"}, {"last", {"same"}}}, group);
  Finish("base");
  slow_evaluation = true;
  RunId newer = Submit({base, same}, group);
  CHECK(States(older) == "succeeded running running cancelled");
  SECTION("directly") {}
  SECTION("across a restart") {
    Restart();
    AttachAll();
  }
  SECTION("through a run that was itself superseded") { newer = Submit({base, same}, group); }
  slow_evaluation = false;
  Settle();
  CHECK(AttemptOf("old").told_to_stop);
  CHECK_FALSE(AttemptOf("same").told_to_stop);
  Finish("old", kCancelled);
  CHECK(RunOf(older).reason() == "superseded by run 2");
  CHECK(Running() == "same@h");
  Finish("same");
  CHECK(State(newer) == "succeeded");
}

}  // namespace
}  // namespace buildml::server
