// `max_parallel`, and a job's own `concurrency`.

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

std::vector<JobDef> Cells(int count, int max_parallel) {
  std::vector<JobDef> cells(count);
  for (int index = 0; index < count; ++index) {
    cells[index] = {.name = absl::StrCat("b[", index, "]"),
                    .key = absl::StrCat("key", index),
                    .max_parallel = max_parallel};
  }
  return cells;
}

TEST_CASE_METHOD(Rig, "max_parallel holds across a restart, and holds up no cache hit") {
  AddHost("h", {.cpus = 8});
  Submit({{.name = "earlier", .key = "key4"}});
  Finish("earlier");
  const RunId run = Submit(Cells(5, 2));
  CHECK(States(run) == "running running queued queued succeeded");
  CHECK(JobOf(run, "b[3]").reason() == "waiting for its turn: max_parallel is 2");
  Restart();
  AttachAll();
  CHECK(Running() == "b[0]@h b[1]@h");
  Finish("b[1]", v1::FAILURE_KIND_SCRIPT);
  CHECK(Running() == "b[0]@h b[2]@h");

  // A retried cell joins the line again, and a result that comes meanwhile is taken.
  Ok(Retry(run, "b[1]"));
  Submit({{.name = "other", .key = "key1"}});
  Finish("other");
  Finish("b[0]");
  CHECK(JobOf(run, "b[1]").cached());
  CHECK(Running() == "b[2]@h b[3]@h");
}

TEST_CASE_METHOD(Rig, "A cell that joins a build needs no free turn") {
  AddHost("h", {.cpus = 8});
  Submit({{.name = "earlier", .key = "key2"}});
  const RunId run = Submit(Cells(3, 1));
  CHECK(States(run) == "running queued running");
  CHECK(JobOf(run, "b[2]").shared());
}

TEST_CASE_METHOD(Rig, "The jobs of a concurrency group go one at a time, oldest run first") {
  AddHost("h", {.cpus = 8});
  const RunId first = Submit({{.name = "one", .group = "lab"}});
  const RunId second = Submit({{.name = "x"}, {.name = "two", .needs = {"x"}, .group = "lab"}});
  const RunId third = Submit({{.name = "three", .group = "lab"}});
  Finish("x");
  Restart();
  AttachAll();
  CHECK(JobOf(third, "three").reason() ==
        "waiting for one of run 1, in its concurrency group \"lab\"");
  // The turn passes on only when the cancelled job has stopped.
  Cancel(first);
  CHECK(Running() == "one@h");
  Finish("one", v1::FAILURE_KIND_CANCELLED);
  CHECK(Running() == "two@h");
  CHECK_THAT(JobOf(third, "three").reason(), Has("two of run 2"));
  Finish("two");
  Finish("three");
  CHECK(State(second) == "succeeded");
}

TEST_CASE_METHOD(Rig, "A concurrency group reaches no other scope or repository") {
  AddHost("h", {.cpus = 8});
  const JobDef job = {.name = "deploy", .group = "prod", .cancel_in_progress = true};
  const std::vector<RunId> runs = {Submit({job}, {.scope = "refs/heads/a"}), Submit({job}),
                                   Submit({job}, {.scope = "refs/heads/b"}),
                                   Submit({job}, {.repository = "other"})};
  for (const RunId run : runs) {
    CHECK(States(run) == "running");
    CHECK(JobOf(run, "deploy").reason().empty());
  }
}

TEST_CASE_METHOD(Rig, "cancel_in_progress cancels the jobs of older runs, whichever comes first") {
  AddHost("h", {.cpus = 8});
  JobDef job = {.name = "deploy", .key = "old", .group = "g", .cancel_in_progress = true};
  const RunId first = Submit({job});
  const RunId late = Submit(
      {{.name = "x"}, {.name = "late", .needs = {"x"}, .group = "g", .cancel_in_progress = true}});
  job.key = "new";
  const RunId third = Submit({job, {.name = "sibling", .group = "g", .cancel_in_progress = true}});
  CHECK(States(third) == "queued queued");
  Finish("deploy", v1::FAILURE_KIND_CANCELLED);
  CHECK(JobOf(first, "deploy").reason() ==
        "superseded by deploy of run 3, in its concurrency group");
  Finish("x");
  CHECK(States(late) == "succeeded cancelled");
  CHECK(States(third) == "running queued");

  // A newer job with the same key takes the build over.
  const RunId fourth = Submit({job});
  CHECK(States(third) == "cancelled cancelled");
  CHECK_FALSE(AttemptOf("deploy").told_to_stop);
  Ok(Retry(late));
  Finish("deploy");
  Finish("late");
  CHECK(State(fourth) == "succeeded");
  CHECK(State(late) == "succeeded");
}

TEST_CASE_METHOD(Rig, "The jobs that are published together take their turns together") {
  AddHost("h", {.cpus = 8});
  const auto jobs = [](const char* one, const char* other) -> std::vector<JobDef> {
    return {{.name = "p[a]", .release_group = "n", .group = one},
            {.name = "p[b]", .release_group = "n", .group = one},
            {.name = "p[c]", .release_group = "n", .group = other}};
  };
  const RunId first = Submit(jobs("x", "y"));
  const RunId second = Submit(jobs("y", "x"));
  Restart();
  CHECK(States(first) == "running running running");
  CHECK(States(second) == "queued queued queued");
  CHECK_THAT(JobOf(second, "p[c]").reason(), Has("waiting for p of run 1"));
  FinishPublishing();
  REQUIRE(publishing.size() == 1);
  CHECK(publishing.front().size() == 3);
  FinishPublishing();
  CHECK(State(second) == "succeeded");
}

}  // namespace
}  // namespace buildml::server
