// The queries that look back over runs: filtered lists, baselines of growth and earlier failures.

#include <limits>

#include "absl/strings/str_cat.h"
#include "server/scheduler/wheel_growth.h"
#include "server/storage/db/baselines.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/state.h"
#include "server/storage/db/test_history.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Has;
using testing::Ok;
using Ids = std::vector<int64_t>;

struct PastRun {
  std::string ref = "refs/heads/main";
  std::string scope = "protected";
  std::string name = "ci";
  std::string event;
  v1::JobState state = v1::JOB_STATE_SUCCEEDED;
  std::string failed_test;
};

v1::File WheelOfSize(int64_t size, const std::string& version = "1") {
  v1::File file;
  file.set_path(absl::StrCat("dist/a-", version, "-py3-none-any.whl"));
  file.set_size(size);
  return file;
}

// Each run has one job, "build", whose execution has the run's id and a wheel of that many bytes.
struct History {
  History() { Ok(Migrate(*database, Migrations())); }

  v1::Run Add(const PastRun& past) {
    Changes changes;
    v1::Run& run = *changes.runs.emplace_back().mutable_run();
    run.set_id(++last_id);
    run.set_number(last_id);
    run.set_repository("demo");
    run.set_pipeline(past.name + ".yml");
    run.set_name(past.name);
    run.set_ref(past.ref);
    run.set_scope(past.scope);
    run.set_event(past.event);
    auto plan = std::make_shared<records::ExecutionPlan>();
    plan->mutable_spec()->set_scope(past.scope);
    plan->set_inputs_digest(past.name);
    records::ExecutionRecord execution;
    execution.set_id(last_id);
    *execution.mutable_outcome()->add_outputs() = WheelOfSize(last_id);
    execution.add_attempts()->mutable_outcome()->mutable_tests()->add_failures()->set_name(
        past.failed_test);
    changes.executions.push_back({plan, execution, true});
    records::JobRecord job;
    job.mutable_job()->set_name("build");
    job.mutable_job()->set_state(past.state);
    job.mutable_job()->set_execution_id(last_id);
    changes.jobs.push_back({RunId{last_id}, 1, job});
    Ok(SaveChanges(*database, changes, absl::UnixEpoch()));
    return run;
  }

  const std::unique_ptr<Database> database =
      Ok(Database::Open(":memory:", Database::Access::kWrite));
  int64_t last_id = 0;
};

Ids Listed(Database& database, const std::string& pipeline, const std::string& ref,
           const std::string& event, int64_t before = std::numeric_limits<int64_t>::max(),
           int64_t most = 10) {
  v1::ListRunsRequest filter;
  filter.set_pipeline(pipeline);
  filter.set_ref(ref);
  filter.set_event(event);
  Ids ids;
  for (const v1::Run& run : Ok(ListRuns(database, filter, RunId{before}, most))) {
    ids.push_back(run.id());
  }
  return ids;
}

TEST_CASE("runs are listed by pipeline, ref and event, a page at a time") {
  History history;
  history.Add({.ref = "refs/heads/v1"});
  history.Add({.ref = "refs/tags/v1", .event = "push"});
  history.Add({.name = "nightly", .event = "schedule"});
  history.Add({.ref = "refs/heads/v1", .scope = "user:ada"});
  Database& database = *history.database;
  CHECK(Listed(database, "ci", "", "") == Ids{4, 2, 1});
  CHECK(Listed(database, "./nightly.yml", "", "") == Ids{3});
  CHECK(Listed(database, "", "v1", "") == Ids{4, 2, 1});
  CHECK(Listed(database, "", "refs/tags/v1", "") == Ids{2});
  CHECK(Listed(database, "ci", "v1", "manual") == Ids{4, 1});
  CHECK(Listed(database, "ci", "", "schedule").empty());
  CHECK(Listed(database, "ci", "v1", "", 5, 2) == Ids{4, 2});
  CHECK(Listed(database, "ci", "v1", "", 2, 2) == Ids{1});
}

TEST_CASE("the filters find the runs of a database in format 9") {
  const auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  const std::vector<std::string> all = Migrations();
  Ok(Migrate(*database, {all.begin(), all.begin() + 9}));
  records::RunRecord record;
  record.mutable_run()->set_id(1);
  record.mutable_run()->set_name("nightly");
  record.mutable_run()->set_ref("refs/heads/main");
  Ok(database->Execute(
      "INSERT INTO runs VALUES (1, 'r', 'p', 1, 3, ?, NULL), (2, 'r', 'p', 2, 3, x'ff', NULL)",
      {Blob{record.SerializeAsString()}}));
  Ok(Migrate(*database, all));
  CHECK(Listed(*database, "nightly", "main", "manual") == Ids{1});
}

TEST_CASE("growth is measured from the last protected success on the nearest ref") {
  History history;
  const auto baseline = [&history](const v1::Run& run, const std::vector<std::string>& refs) {
    return Ok(FindBaseline(*history.database, run, "build", refs)).baseline_run_id();
  };
  CHECK(baseline(history.Add({}), {"refs/heads/main"}) == 0);
  history.Add({.ref = "refs/heads/release"});
  history.Add({.state = v1::JOB_STATE_FAILED});
  history.Add({.name = "other"});
  history.Add({.scope = "user:ada"});
  const v1::Run run = history.Add({.ref = "refs/heads/fix", .scope = "refs/heads/fix"});
  CHECK(baseline(run, {"refs/heads/fix", "refs/heads/main"}) == 1);
  CHECK(baseline(run, {"refs/heads/fix"}) == 2);
  Ok(AcceptAsBaseline(*history.database, RunId{run.id()}, "build", ExecutionId{run.id()}));
  CHECK(baseline(run, {"refs/heads/main"}) == run.id());
  CHECK(baseline(history.Add({}), {"refs/heads/main"}) == 1);
}

TEST_CASE("a wheel may grow by exactly its limit") {
  records::GrowthLimit limit;
  *limit.add_baseline() = WheelOfSize(1000);
  const auto judge = [&limit](int64_t size) {
    FileList outputs;
    *outputs.Add() = WheelOfSize(size, "2");
    return JudgeGrowth(limit, outputs, RunId{7}).value_or(v1::Outcome()).message();
  };
  limit.set_share(0.07);
  CHECK(judge(1070).empty());
  CHECK_THAT(judge(1071), Has("(7.1%)") && Has("wheel.max_growth is 7%\n"));
  limit.set_bytes(0);
  CHECK(judge(1000).empty());
  CHECK(judge(1).empty());
  CHECK_THAT(judge(1001), Has("retry 7 --accept-growth"));
}

TEST_CASE("earlier failures come only from the same inputs, in a scope that may be read") {
  History history;
  history.Add({.failed_test = "protected"});
  history.Add({.scope = "fork:refs/pull/1/head", .failed_test = "fork"});
  history.Add({.name = "other", .failed_test = "other inputs"});
  history.Add({.scope = "refs/heads/fix", .failed_test = "own"});
  const auto names = [&history](int64_t id) {
    std::string text;
    for (const auto& test : Ok(FailuresOnSameInputs(*history.database, ExecutionId{id}))) {
      absl::StrAppend(&text, test.name(), ";");
    }
    return text;
  };
  CHECK(names(4) == "own;protected;");
  CHECK(names(1) == "protected;");
}

}  // namespace
}  // namespace buildml::server
