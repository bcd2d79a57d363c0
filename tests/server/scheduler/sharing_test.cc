#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

TEST_CASE_METHOD(Rig, "A job does not wait on a request that it has not made") {
  AddHost("h", {.cpus = 2});
  const RunId stuck = Submit({{.name = "a", .key = "k", .cpus = 64}});
  const RunId corrected = Submit({{.name = "a", .key = "k", .cpus = 1}});
  CHECK(States(stuck) == "queued");
  CHECK(States(corrected) == "running");
}

TEST_CASE_METHOD(Rig, "A job joins a running build only if its limits are no tighter") {
  const auto job = [](int memory_gib, int hours) {
    return std::vector<JobDef>{
        {.name = "a", .key = "k", .memory_gib = memory_gib, .edit = [hours](v1::JobSpec& spec) {
           *spec.mutable_timeout() = ToProto(absl::Hours(hours));
         }}};
  };
  AddHost("h", {.cpus = 8});
  Submit(job(4, 2));
  CHECK(JobOf(Submit(job(2, 1)), "a").shared());
  CHECK_FALSE(JobOf(Submit(job(4, 3)), "a").shared());
  CHECK_FALSE(JobOf(Submit(job(8, 2)), "a").shared());
}

TEST_CASE_METHOD(Rig, "The end of one build does not hide another with its key") {
  AddHost("h", {.cpus = 8});
  const RunId first = Submit({{.name = "a", .key = "k", .memory_gib = 1}});
  Cancel(Submit({{.name = "a", .key = "k", .memory_gib = 2}}));
  const RunId third = Submit({{.name = "a", .key = "k", .memory_gib = 1}});
  CHECK(JobOf(third, "a").execution_id() == JobOf(first, "a").execution_id());
}

TEST_CASE_METHOD(Rig, "A superseded build lasts while the newer run moves the tags before it") {
  const std::vector<JobDef> jobs = {{.name = "base", .key = "b", .has_release = true},
                                    {.name = "build", .needs = {"base"}, .key = "k"}};
  const RunDef group = {.group = "g", .cancel_in_progress = true};
  AddHost("h");
  const RunId older = Submit(jobs, group);
  Finish("base");
  FinishRelease();
  const RunId newer = Submit(jobs, group);
  FinishRelease();
  CHECK(JobOf(newer, "build").shared());
  CHECK_FALSE(AttemptOf("build").told_to_stop);
  CHECK(State(older) == "cancelled");
}

TEST_CASE_METHOD(Rig, "A report with the wrong execution still ends its attempt") {
  AddHost("h");
  const RunId run = Submit({{.name = "a"}});
  v1::AttachRequest message;
  v1::AttemptReport& report = *message.add_attempts();
  report.set_attempt_id(AttemptOf("a").assignment.attempt_id());
  report.set_execution_id(999);
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = Failure(v1::FAILURE_KIND_SCRIPT, "");
  agents["h"].deaf = true;
  Send("h", message);
  CHECK(State(run) == "failed");
}

}  // namespace
}  // namespace buildml::server
