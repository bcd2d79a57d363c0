#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

std::vector<JobDef> TwoTargets() {
  return {{.name = "a", .key = "a"},
          {.name = "b", .key = "b"},
          {.name = "publish a", .needs = {"a"}, .release_group = "nightly"},
          {.name = "publish b", .needs = {"b"}, .release_group = "nightly"}};
}

TEST_CASE_METHOD(Rig, "A release group is ordered whole, once its last job is prepared") {
  AddHost("h", {.cpus = 2});
  const RunId run = Submit(TwoTargets());
  Finish("a");
  Restart();
  AttachAll();
  CHECK(States(run) == "succeeded running queued waiting");
  CHECK_THAT(JobOf(run, "publish a").reason(), Has("published together"));
  CHECK(publishing.empty());
  Finish("b");
  Restart();
  REQUIRE(publishing.size() == 1);
  CHECK(publishing.front().size() == 2);
  CHECK(releases.empty());
  FinishPublishing();
  CHECK(State(run) == "succeeded");
  CHECK(JobOf(run, "publish b").publications(0).file_name() == "a.whl");
}

TEST_CASE_METHOD(Rig, "A job skipped by its own \"if\" does not hold up its release group") {
  AddHost("h", {.cpus = 2});
  std::vector<JobDef> jobs = TwoTargets();
  jobs[3].answer = Prepared::Skipped{};
  const RunId run = Submit(jobs);
  Finish("a");
  Finish("b");
  FinishPublishing();
  CHECK(States(run) == "succeeded succeeded succeeded skipped");
}

TEST_CASE_METHOD(Rig, "A cell that is skipped as the run goes leaves the rest to be published") {
  AddHost("h", {.cpus = 2});
  const RunId run = Submit({{.name = "build[a]", .key = "a"},
                            {.name = "build[b]", .answer = Prepared::Skipped{}},
                            {.name = "lint", .key = "lint"},
                            {.name = "test[b]", .needs = {"build[b]", "lint"}},
                            {.name = "release[a]", .needs = {"build[a]"}, .release_group = "g"},
                            {.name = "release[b]", .needs = {"test[b]"}, .release_group = "g"}});
  Finish("build[a]");
  Restart();
  AttachAll();
  Finish("lint");
  Restart();
  FinishPublishing();
  CHECK(States(run) == "succeeded skipped succeeded skipped succeeded skipped");
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(Rig,
                 "A release that loses some cells of a job is not green, unless it loses all") {
  AddHost("h", {.cpus = 2});
  const bool loses_all = GENERATE(false, true);
  std::vector<JobDef> jobs = {{.name = "pick", .key = "pick"},
                              {.name = "build[a]", .needs = {"pick"}, .key = "a"},
                              {.name = "build[b]", .answer = Prepared::Skipped{}},
                              {.name = "test", .needs = {"build[a]", "build[b]"}},
                              {.name = "release", .needs = {"test"}, .release_group = "g"}};
  if (loses_all) jobs[1].answer = Prepared::Skipped{};
  const RunId run = Submit(jobs);
  Finish("pick");
  if (!loses_all) Finish("build[a]");
  CHECK(publishing.empty());
  CHECK(State(run) == (loses_all ? "succeeded" : "failed"));
  if (!loses_all) CHECK_THAT(RunOf(run).reason(), Has("release published nothing: it needs test"));
}

TEST_CASE_METHOD(Rig, "A failed need stops the whole release group, until it is retried") {
  AddHost("h", {.cpus = 2});
  std::vector<JobDef> jobs = TwoTargets();
  jobs[1].allow_failure = GENERATE(false, true);
  const std::string retried = GENERATE("", "b", "publish a");
  const RunId run = Submit(jobs);
  Finish("a");
  Finish("b", v1::FAILURE_KIND_SCRIPT);
  CHECK(States(run) == "succeeded failed skipped skipped");
  CHECK(JobOf(run, "publish a").reason() ==
        "it is published together with publish b, which was skipped: it needs b, which failed");
  CHECK(publishing.empty());
  CHECK(State(run) == "failed");

  Ok(Retry(run, retried));
  CHECK(States(run) == "succeeded running queued waiting");
  Finish("b");
  FinishPublishing();
  CHECK(States(run) == "succeeded succeeded succeeded succeeded");
}

TEST_CASE_METHOD(Rig, "A job that is refused or cancelled stops its release group") {
  AddHost("h", {.cpus = 2});
  std::vector<JobDef> jobs = TwoTargets();
  SECTION("refused") {
    jobs[3].answer = Prepared::Refused{"no file"};
    const RunId run = Submit(jobs);
    Finish("b");
    CHECK(States(run) == "running succeeded skipped failed");
    CHECK_THAT(JobOf(run, "publish a").reason(), Has("publish b, which failed"));
  }
  SECTION("cancelled while it waits") {
    const RunId run = Submit(jobs);
    Finish("a");
    Cancel(run, "publish b");
    CHECK(States(run) == "succeeded running skipped cancelled");
  }
  SECTION("cancelled while it is published") {
    const RunId run = Submit(jobs);
    Finish("a");
    Finish("b");
    Cancel(run, "publish b");
    CHECK_FALSE(scheduler().IsWanted(publishing.at(0).at(0)));
    FinishPublishing();
    CHECK(States(run) == "succeeded succeeded cancelled cancelled");
  }
  CHECK(publishing.empty());
}

TEST_CASE_METHOD(Rig, "Retrying one job of a group that failed publishes all of it") {
  const RunId run =
      Submit({{.name = "a", .release_group = "g"}, {.name = "b", .release_group = "g"}});
  FinishPublishing(v1::FAILURE_KIND_PUBLISH);
  CHECK(States(run) == "failed failed");
  Ok(Retry(run, "a"));
  CHECK(JobOf(run, "b").publications().empty());
  FinishPublishing();
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(Rig, "A job that needs another of its own release group does not hang the run") {
  const RunId run = Submit(
      {{.name = "a", .release_group = "g"}, {.name = "b", .needs = {"a"}, .release_group = "g"}});
  CHECK(States(run) == "failed skipped");
  CHECK_THAT(JobOf(run, "a").reason(), Has("together with b, whose needs cannot be met"));
}

}  // namespace
}  // namespace buildml::server
