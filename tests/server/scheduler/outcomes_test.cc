// Jobs that run in spite of how their needs ended.

#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

std::vector<JobDef> WithReport() {
  return {{.name = "build"},
          {.name = "lint"},
          {.name = "test", .needs = {"build", "lint"}},
          {.name = "report", .needs = {"test"}, .always = true},
          {.name = "deploy", .needs = {"report"}}};
}

TEST_CASE_METHOD(Rig,
                 "A job with a status function waits for all before it, and hides no failure") {
  AddHost("h", {.cpus = 4});
  const RunId run = Submit(WithReport());
  Finish("lint", v1::FAILURE_KIND_SCRIPT);
  Restart();
  AttachAll();
  CHECK(States(run) == "running failed skipped waiting waiting");
  CHECK(scheduler().runs().at(run).AwaitedBy(3) == std::vector<int>{0});
  Finish("build");
  Finish("report");
  CHECK(States(run) == "succeeded failed skipped succeeded skipped");
  CHECK(JobOf(run, "deploy").reason() == "it comes after lint, which failed");
  CHECK(State(run) == "failed");

  Ok(Retry(run, "report"));
  CHECK(Running() == "report@h");
  Finish("report");
  CHECK(State(run) == "failed");

  Ok(Retry(run));
  for (const char* job : {"lint", "test", "report", "deploy"}) Finish(job);
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(Rig, "A cancelled run still runs its always() jobs, until a second cancel") {
  AddHost("h", {.cpus = 4});
  const RunId run = Submit(WithReport());
  Finish("lint");
  Cancel(run);
  CHECK(States(run) == "running succeeded cancelled waiting cancelled");
  CHECK_THAT(RunOf(run).reason(), Has("cancelled again"));
  Finish("build", v1::FAILURE_KIND_CANCELLED);
  Restart();
  AttachAll();
  REQUIRE(Running() == "report@h");
  CHECK_FALSE(AttemptOf("report").told_to_stop);
  if (GENERATE(false, true)) {
    Cancel(run);
    CHECK(AttemptOf("report").told_to_stop);
    Finish("report", v1::FAILURE_KIND_CANCELLED);
  } else {
    Finish("report");
  }
  CHECK(State(run) == "cancelled");
  CHECK(RunOf(run).reason() == "cancelled on request");
}

TEST_CASE_METHOD(Rig, "A run is not green if only jobs that outlive a cancel were left") {
  AddHost("h");
  const RunId run = Submit({{.name = "clean", .always = true}});
  Cancel(run);
  Finish("clean");
  CHECK(State(run) == "cancelled");
}

TEST_CASE_METHOD(Rig, "A retry judges again an `if` that was false in the cancelled run") {
  AddHost("h", {.cpus = 4});
  const RunId run =
      Submit({{.name = "build"},
              {.name = "docs"},
              {.name = "first", .always = true},
              {.name = "test", .needs = {"first"}, .answer = Prepared::Skipped{}, .always = true}});
  Finish("build");
  Cancel(run);
  Finish("docs", v1::FAILURE_KIND_CANCELLED);
  Finish("first");
  CHECK(States(run) == "succeeded cancelled succeeded skipped");
  slow_evaluation = true;
  Ok(Retry(run));
  CHECK(States(run) == "succeeded preparing succeeded preparing");
}

TEST_CASE_METHOD(Rig, "always() releases nothing after a release that its group held back") {
  AddHost("h", {.cpus = 4});
  const RunId run =
      Submit({{.name = "a"},
              {.name = "b"},
              {.name = "pa", .needs = {"a"}, .release_group = "n"},
              {.name = "pb", .needs = {"b"}, .release_group = "n"},
              {.name = "notes", .needs = {"pa"}, .always = true},
              {.name = "site", .needs = {"notes"}, .release_group = "s", .always = true},
              {.name = "logs", .needs = {"pa", "pb"}, .always = true},
              {.name = "keep", .needs = {"logs"}, .release_group = "k", .always = true}});
  Finish("a");
  Finish("b", v1::FAILURE_KIND_SCRIPT);
  Finish("notes");
  Finish("logs");
  // The planner sees the failure before `keep`, so that is left to its `if`.
  CHECK(States(run) == "succeeded failed skipped skipped succeeded skipped succeeded running");
  CHECK(JobOf(run, "site").reason() == "it comes after pa, which was skipped");
}

TEST_CASE_METHOD(Rig, "A superseded run cleans up, and one that never started does not") {
  AddHost("h", {.cpus = 4});
  const std::vector<JobDef> jobs = {{.name = "build"},
                                    {.name = "clean", .needs = {"build"}, .always = true}};
  const RunId first = Submit(jobs, {.group = "g"});
  const RunId second = Submit(jobs, {.group = "g"});
  Submit({{.name = "third"}}, {.group = "g", .cancel_in_progress = true});
  Finish("build", v1::FAILURE_KIND_CANCELLED);
  CHECK(States(second) == "cancelled cancelled");
  Submit({{.name = "fourth"}}, {.group = "g", .cancel_in_progress = true});
  CHECK_FALSE(AttemptOf("clean").told_to_stop);
  Finish("clean");
  CHECK(States(first) == "cancelled succeeded");
}

TEST_CASE_METHOD(Rig, "fail_fast on a call leaves its always() jobs, but not their own cells") {
  AddHost("h", {.cpus = 4});
  const RunId run =
      Submit({{.name = "c/build[a]", .fail_fast = true},
              {.name = "c/build[b]", .fail_fast = true},
              {.name = "c/clean[a]", .needs = {"c/build[a]"}, .fail_fast = true, .always = true},
              {.name = "c/clean[b]", .needs = {"c/build[b]"}, .fail_fast = true, .always = true}});
  Finish("c/build[a]", v1::FAILURE_KIND_SCRIPT);
  CHECK(AttemptOf("c/build[b]").told_to_stop);
  CHECK(States(run) == "failed running running waiting");
  Finish("c/clean[a]", v1::FAILURE_KIND_SCRIPT);
  CHECK(States(run) == "failed running failed cancelled");
}

TEST_CASE_METHOD(Rig, "An optional need may be skipped, but not because of a failure") {
  AddHost("h", {.cpus = 4});
  const RunId run = Submit({{.name = "off", .answer = Prepared::Skipped{}},
                            {.name = "base"},
                            {.name = "rocm", .needs = {"off", "base"}},
                            {.name = "wheel", .needs = {"rocm"}, .optional = {"rocm"}},
                            {.name = "publish", .needs = {"wheel"}, .release_group = "nightly"}});
  Restart();
  AttachAll();
  if (GENERATE(false, true)) {
    Finish("base", v1::FAILURE_KIND_SCRIPT);
    CHECK(States(run) == "skipped failed skipped skipped skipped");
    CHECK(JobOf(run, "wheel").reason() == "it comes after base, which failed");
    return;
  }
  Finish("base");
  Finish("wheel");
  FinishPublishing();
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(Rig, "always() publishes no part of a build that failed") {
  AddHost("h", {.cpus = 4});
  std::vector<JobDef> jobs = {{.name = "build[a]"},
                              {.name = "build[b]"},
                              {.name = "fix[a]", .needs = {"build[a]"}},
                              {.name = "fix[b]", .needs = {"build[b]"}},
                              {.name = "publish[a]", .needs = {"fix[a]"}, .release_group = "n"},
                              {.name = "publish[b]", .needs = {"fix[b]"}, .release_group = "n"}};
  const int variant = GENERATE(0, 1, 2);
  // On the jobs between, on the release, or as a `success()` that the failure makes false.
  jobs[2].always = jobs[3].always = variant != 1;
  jobs[4].always = jobs[5].always = variant != 0;
  if (variant == 2) jobs[5].answer = Prepared::Skipped{};
  const RunId run = Submit(jobs);
  Finish("build[a]");
  Finish("fix[a]");
  Finish("build[b]", v1::FAILURE_KIND_SCRIPT);
  if (variant != 1) Finish("fix[b]");
  CHECK(publishing.empty());
  CHECK(JobOf(run, "publish[a]").state() == v1::JOB_STATE_SKIPPED);
  CHECK(State(run) == "failed");
}

TEST_CASE_METHOD(Rig, "A release is left out when a whole job before an always() job is skipped") {
  AddHost("h", {.cpus = 4});
  std::vector<JobDef> jobs = {{.name = "build[a]", .answer = Prepared::Skipped{}},
                              {.name = "build[b]"},
                              {.name = "all", .needs = {"build[a]", "build[b]"}, .always = true},
                              {.name = "publish", .needs = {"all"}, .release_group = "n"}};
  const bool whole = GENERATE(false, true);
  if (whole) jobs[1].answer = Prepared::Skipped{};
  const RunId run = Submit(jobs);
  if (!whole) Finish("build[b]");
  Finish("all");
  CHECK(JobOf(run, "publish").reason() == "it comes after build[a], which was skipped");
  CHECK(State(run) == (whole ? "succeeded" : "failed"));
}

}  // namespace
}  // namespace buildml::server
