#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

std::vector<JobDef> ImageAndTest() {
  return {{.name = "image", .key = "k", .has_release = true}, {.name = "test", .needs = {"image"}}};
}

TEST_CASE_METHOD(Rig, "A job ends when its tags have moved, after a hit and a restart too") {
  AddHost("h");
  const RunId built = Submit(ImageAndTest());
  CHECK(releases.empty());
  Finish("image");
  CHECK(States(built) == "running waiting");
  FinishRelease();
  CHECK(States(built) == "succeeded running");

  const RunId hit = Submit(ImageAndTest());
  Restart();
  CHECK(States(hit) == "running waiting");
  FinishRelease();
  CHECK(JobOf(hit, "image").cached());
  CHECK(States(hit) == "succeeded queued");
}

TEST_CASE_METHOD(Rig, "A step's wait is its job's reason, until the order is answered") {
  AddHost("h");
  const RunId run = Submit(ImageAndTest());
  Finish("image");
  const JobOrder order = releases.front();
  const auto reason_after = [&](const std::string& wait) {
    scheduler().OnStepWaiting(order, wait);
    Settle();
    return JobOf(run, "image").reason();
  };
  CHECK(reason_after("waiting for hub") == "waiting for hub");
  CHECK(reason_after("") == "updating the registry");
  FinishRelease();
  CHECK(reason_after("waiting for hub").empty());
}

TEST_CASE_METHOD(Rig, "A failed release fails its job, and a retry builds nothing") {
  AddHost("h");
  const RunId run = Submit(ImageAndTest());
  Finish("image");
  FinishRelease(v1::FAILURE_KIND_REGISTRY);
  CHECK(States(run) == "failed skipped");
  Ok(Retry(run));
  CHECK(Running().empty());
  FinishRelease();
  CHECK(States(run) == "succeeded running");
}

TEST_CASE_METHOD(Rig, "A cancelled job moves no tag") {
  AddHost("h");
  const RunId run = Submit(ImageAndTest());
  SECTION("though its build succeeds") {
    Cancel(run);
    Finish("image");
    CHECK(releases.empty());
  }
  SECTION("and a late answer changes nothing") {
    Finish("image");
    Cancel(run);
    FinishRelease();
  }
  CHECK(States(run) == "cancelled cancelled");
}

TEST_CASE_METHOD(Rig, "A mirror job needs no host") {
  const RunId run = Submit({{.name = "mirror", .answer = Prepared::ReleaseOnly{}}});
  Restart();
  FinishRelease();
  CHECK(State(run) == "succeeded");
}

}  // namespace
}  // namespace buildml::server
