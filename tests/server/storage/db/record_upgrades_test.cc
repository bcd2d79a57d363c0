#include "server/storage/db/record_upgrades.h"

#include "server/storage/db/executions.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/state.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

// A database that the server has yet to upgrade from format 8.
struct Format8 {
  Format8() {
    const std::vector<std::string> all = Migrations();
    Ok(Migrate(*database, {all.begin(), all.begin() + 8}));
    Ok(database->RunScript("PRAGMA foreign_keys = OFF"));
  }

  static records::ExecutionPlan PlanWithParts() {
    records::ExecutionPlan plan;
    plan.mutable_spec()->set_script("make");
    plan.set_key("k");
    plan.add_parts()->set_name("run");
    plan.add_parts()->set_name("image");
    plan.set_job("build");
    return plan;
  }

  void AddLiveExecution(int64_t id, const std::string& plan,
                        const records::ExecutionRecord& record = {}) const {
    Ok(database->Execute("INSERT INTO executions VALUES (?, 'live', 0, 0, ?)",
                         {id, Blob{record.SerializeAsString()}}));
    Ok(database->Execute("INSERT INTO execution_plans VALUES (?, '', '', '', '', 1, ?)",
                         {id, Blob{plan}}));
  }

  void AddJob(int64_t position, v1::JobState state, const std::string& reason) const {
    records::JobRecord record;
    record.mutable_job()->set_state(state);
    record.mutable_job()->set_reason(reason);
    Ok(database->Execute("INSERT INTO jobs VALUES (1, ?1, 'job ' || ?1, 1, NULL, ?2)",
                         {position, Blob{record.SerializeAsString()}}));
  }

  void Upgrade() const { Ok(Migrate(*database, Migrations())); }

  std::string StoredPlan(int64_t id) const {
    return Ok(ReadExecutionPlan(*database, ExecutionId{id})).SerializeAsString();
  }

  const std::unique_ptr<Database> database =
      Ok(Database::Open(":memory:", Database::Access::kWrite));
};

TEST_CASE_METHOD(Format8, "a key's parts are read with an old or a new plan, but not at a start") {
  const std::string whole = PlanWithParts().SerializeAsString();
  records::ExecutionPlan bare = PlanWithParts();
  bare.clear_parts();
  AddLiveExecution(1, whole);
  AddLiveExecution(2, bare.SerializeAsString());
  Upgrade();
  Changes changes;
  changes.executions.push_back(
      {std::make_shared<records::ExecutionPlan>(PlanWithParts()), {}, true});
  changes.executions.back().record.set_id(3);
  Ok(SaveChanges(*database, changes, absl::UnixEpoch()));

  CHECK(StoredPlan(1) == whole);
  CHECK(StoredPlan(2) == bare.SerializeAsString());
  CHECK(StoredPlan(3) == whole);
  const StoredState state = Ok(LoadLiveState(*database));
  REQUIRE(state.executions.size() == 3);
  for (const ChangedExecution& execution : state.executions) {
    CHECK(execution.plan->SerializeAsString() == bare.SerializeAsString());
  }
}

TEST_CASE_METHOD(Format8, "a damaged plan does not stop the upgrade, and is still found damaged") {
  AddLiveExecution(1, "\xff");
  Upgrade();
  CHECK(absl::IsDataLoss(ReadExecutionPlan(*database, ExecutionId{1}).status()));
}

TEST_CASE_METHOD(Format8, "only a job that its own if skipped is marked by the upgrade") {
  AddJob(0, v1::JOB_STATE_SKIPPED, "its \"if\" is false");
  AddJob(1, v1::JOB_STATE_SKIPPED, "it needs a, which was skipped");
  AddJob(2, v1::JOB_STATE_FAILED, "its \"if\" is false");
  Upgrade();
  const std::vector<records::JobRecord> jobs =
      Ok(database->Messages<records::JobRecord>("SELECT record FROM jobs ORDER BY position"));
  REQUIRE(jobs.size() == 3);
  CHECK(jobs[0].skipped_by_if());
  CHECK(jobs[0].job().reason() == "its \"if\" is false");
  CHECK_FALSE(jobs[1].skipped_by_if());
  CHECK_FALSE(jobs[2].skipped_by_if());
}

TEST_CASE_METHOD(Format8, "an attempt that was disowned stays so through the upgrade") {
  const std::string disowned = "agent a was lost; that agent is no longer known";
  records::ExecutionRecord record;
  const auto add = [&record](const char* id, v1::FailureKind failure, const std::string& message) {
    v1::Attempt& attempt = *record.add_attempts();
    attempt.set_id(id);
    attempt.mutable_outcome()->set_failure(failure);
    attempt.mutable_outcome()->set_message(message);
  };
  add("disowned", v1::FAILURE_KIND_AGENT_LOST, disowned);
  add("lost", v1::FAILURE_KIND_AGENT_LOST, "agent b was lost");
  add("failed", v1::FAILURE_KIND_SCRIPT, disowned);
  AddLiveExecution(1, PlanWithParts().SerializeAsString(), record);
  Upgrade();
  record.add_disowned_attempt_ids("disowned");
  CHECK(Ok(ReadExecution(*database, ExecutionId{1})).SerializeAsString() ==
        record.SerializeAsString());
}

}  // namespace
}  // namespace buildml::server
