#include "server/storage/db/old_runs.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "buildml/v1/triggers.pb.h"
#include "common/api/terms.h"
#include "server/storage/db/database.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

constexpr int64_t kOldRunsPage = 50;
// How many jobs, with their executions, go in one transaction. Other callers wait for it.
constexpr int64_t kJobsDeletedAtOnce = 16;
constexpr int64_t kRunRowsDeletedAtOnce = 64;

template <typename Id>
absl::StatusOr<std::vector<Id>> QueryOldIds(Database& database, absl::string_view sql,
                                            SqlValues values) {
  std::vector<Id> ids;
  RETURN_IF_ERROR(database.Query(sql, values, [&ids](const Row& row) {
    ids.push_back(Id{row.Int(0)});
    return absl::OkStatus();
  }));
  return ids;
}

absl::StatusOr<bool> IsGrowthBaseline(Database& database, const v1::Run& run) {
  if (run.scope() != kProtectedScope || run.state() != v1::RUN_STATE_SUCCEEDED) return false;
  ASSIGN_OR_RETURN(
      const int64_t is_last,
      database.Int("SELECT EXISTS (SELECT 1 FROM repos WHERE name = ?1) AND NOT EXISTS "
                   "(SELECT 1 FROM runs INDEXED BY protected_runs WHERE repository = ?1 "
                   "AND pipeline = ?2 AND scope = 'protected' AND id > ?3 AND state = ?4)",
                   {run.repository(), run.pipeline(), run.id(), int64_t{run.state()}}));
  if (is_last == 0) return false;
  bool checks_growth = false;
  RETURN_IF_ERROR(database.Query("SELECT record FROM jobs WHERE run_id = ?", {run.id()},
                                 [&checks_growth](const Row& row) -> absl::Status {
                                   ASSIGN_OR_RETURN(const auto job,
                                                    row.Parse<records::JobRecord>(0));
                                   checks_growth = checks_growth || job.has_growth_limit();
                                   return absl::OkStatus();
                                 }));
  return checks_growth;
}

// Keeps what an event on the run's branch or tag is compared with, so that a commit is not built
// or released again, nor an older one after it.
absl::Status RememberLastRun(Database& database, const records::RunRecord& record,
                             const records::RunPlan& plan) {
  const v1::Run& run = record.run();
  if (IsWorkingTree(run) ||
      !(run.ref().starts_with("refs/heads/") || run.ref().starts_with("refs/tags/"))) {
    return absl::OkStatus();
  }
  records::RunPlan event;
  *event.mutable_event_values() = plan.event_values();
  *event.mutable_labels() = plan.labels();
  const auto cron = plan.event_values().find("cron");
  const std::string kind = absl::StrCat(run.event(), " ", EnumWord(run.state()), " ",
                                        cron == plan.event_values().end() ? "" : cron->second);
  RETURN_IF_ERROR(
      database.Execute("INSERT INTO last_runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
                       "ON CONFLICT (repository, pipeline, ref, kind) DO UPDATE "
                       "SET run_id = ?1, commit_id = ?6, record = ?7, plan = ?8 WHERE run_id < ?1",
                       {run.id(), run.repository(), run.pipeline(), run.ref(), kind, run.commit(),
                        Blob{record.SerializeAsString()}, Blob{event.SerializeAsString()}}));
  return database.Execute(
      "DELETE FROM last_runs WHERE repository = ?1 AND pipeline = ?2 AND ref = ?3 AND commit_id != "
      "(SELECT commit_id FROM last_runs WHERE repository = ?1 AND pipeline = ?2 AND ref = ?3 "
      "ORDER BY run_id DESC LIMIT 1)",
      {run.repository(), run.pipeline(), run.ref()});
}

// Forgets the successes that the run's delivery showed on its commit. A failure stays, or a branch
// that is cut from the commit could turn it green.
absl::Status ForgetPassedStatuses(Database& database, const v1::Run& run) {
  std::vector<std::string> passed;
  RETURN_IF_ERROR(database.Query(
      "SELECT record FROM status_sources WHERE repository = ? AND commit_id = ? "
      "AND delivery_id = ?",
      {run.repository(), run.commit(), run.delivery_id()}, [&](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(const auto status, row.Parse<v1::CommitStatus>(0));
        if (status.state() == v1::STATUS_STATE_SUCCEEDED &&
            (status.run_id() == run.id() || status.run_id() == 0)) {
          passed.push_back(row.Text(0));
        }
        return absl::OkStatus();
      }));
  for (const std::string& record : passed) {
    RETURN_IF_ERROR(
        database.Execute("DELETE FROM status_sources WHERE repository = ? AND commit_id = ? "
                         "AND delivery_id = ? AND record = ?",
                         {run.repository(), run.commit(), run.delivery_id(), Blob{record}}));
  }
  return absl::OkStatus();
}

// Deletes an execution, unless a job names it or the run that started it is still there.
absl::Status DeleteExecutionIfUnused(Database& database, ExecutionId id) {
  std::optional<std::pair<std::string, std::string>> job;
  RETURN_IF_ERROR(database.Query(
      "SELECT repository, job FROM execution_plans p CROSS JOIN executions ON id = execution_id "
      "WHERE execution_id = ?1 AND state = 'expired' "
      "AND NOT EXISTS (SELECT 1 FROM jobs WHERE execution_id = ?1) "
      "AND NOT EXISTS (SELECT 1 FROM earlier_executions WHERE execution_id = ?1) "
      "AND NOT EXISTS (SELECT 1 FROM runs WHERE id = p.run_id AND state != ?2)",
      {Raw(id), kRunBeingDeleted}, [&job](const Row& row) {
        job.emplace(row.Text(0), row.Text(1));
        return absl::OkStatus();
      }));
  if (!job) return absl::OkStatus();
  for (const char* const sql :
       {"DELETE FROM execution_files WHERE execution_id = ?",
        "DELETE FROM accepted_growth WHERE execution_id = ?",
        "DELETE FROM execution_plans WHERE execution_id = ?", "DELETE FROM executions WHERE id = ?",
        "UPDATE kept_statements SET loose = 1 WHERE execution_id = ?",
        "UPDATE retention_state SET last_execution = max(last_execution, ?)"}) {
    RETURN_IF_ERROR(database.Execute(sql, {Raw(id)}));
  }
  return database.Execute(
      "DELETE FROM profiles WHERE repository = ?1 AND job = ?2 AND NOT EXISTS "
      "(SELECT 1 FROM execution_plans WHERE repository = ?1 AND job = ?2)",
      {job->first, job->second});
}

}  // namespace

absl::StatusOr<std::vector<records::RunRecord>> ListRunsAfter(Database& database, RunId after) {
  return database.Messages<records::RunRecord>(
      "SELECT record FROM runs NOT INDEXED WHERE id > ? AND state > 0 ORDER BY id LIMIT ?",
      {Raw(after), kOldRunsPage});
}

absl::StatusOr<int64_t> CountRuns(Database& database) {
  return database.Int("SELECT count(*) FROM runs WHERE state > 0");
}

absl::StatusOr<int64_t> CountJobsOfRun(Database& database, RunId id) {
  return database.Int("SELECT count(*) FROM jobs WHERE run_id = ? AND name != ''", {Raw(id)});
}

absl::StatusOr<RunKeeper> FindRunKeeper(Database& database, const v1::Run& run) {
  ASSIGN_OR_RETURN(const int64_t has_files,
                   database.Int("SELECT 1 FROM execution_plans CROSS JOIN executions "
                                "ON id = execution_id WHERE run_id = ? AND state != 'expired' "
                                "LIMIT 1",
                                {run.id()}));
  if (has_files != 0) return RunKeeper::kFiles;
  ASSIGN_OR_RETURN(const bool is_baseline, IsGrowthBaseline(database, run));
  return is_baseline ? RunKeeper::kBaseline : RunKeeper::kNone;
}

absl::StatusOr<std::vector<ExecutionId>> ExecutionsUsedElsewhere(Database& database, RunId id) {
  return QueryOldIds<ExecutionId>(
      database,
      "SELECT execution_id FROM execution_plans p WHERE run_id = ?1 AND ("
      "EXISTS (SELECT 1 FROM jobs WHERE execution_id = p.execution_id AND run_id != ?1) OR "
      "EXISTS (SELECT 1 FROM earlier_executions "
      "WHERE execution_id = p.execution_id AND run_id != ?1))",
      {Raw(id)});
}

absl::StatusOr<bool> WasStarterDeleted(Database& database, ExecutionId id) {
  ASSIGN_OR_RETURN(
      const int64_t run,
      database.Int("SELECT run_id FROM execution_plans WHERE execution_id = ?", {Raw(id)}));
  if (run == 0) return true;
  return WasRunDeleted(database, RunId{run});
}

absl::StatusOr<bool> BeginRunDeletion(Database& database, const records::RunRecord& record,
                                      const records::RunPlan& plan) {
  const v1::Run& run = record.run();
  ASSIGN_OR_RETURN(const records::RunRecord current, ReadRun(database, RunId{run.id()}));
  if (current.revision() != record.revision() || !HasEnded(current.run().state())) return false;
  RETURN_IF_ERROR(RememberLastRun(database, record, plan));
  RETURN_IF_ERROR(
      database.Execute("INSERT INTO run_numbers VALUES (?1, ?2, ?3) "
                       "ON CONFLICT DO UPDATE SET number = max(number, ?3)",
                       {run.repository(), run.pipeline(), run.number()}));
  RETURN_IF_ERROR(ForgetPassedStatuses(database, run));
  RETURN_IF_ERROR(
      database.Execute("UPDATE retention_state SET last_run = max(last_run, ?)", {run.id()}));
  RETURN_IF_ERROR(database.Execute("DELETE FROM run_plans WHERE run_id = ?", {run.id()}));
  RETURN_IF_ERROR(database.Execute("UPDATE runs SET state = ?, ref = NULL, scope = '' WHERE id = ?",
                                   {kRunBeingDeleted, run.id()}));
  return true;
}

absl::StatusOr<std::vector<RunId>> ListRunsBeingDeleted(Database& database) {
  return QueryOldIds<RunId>(database, "SELECT id FROM runs WHERE state = ?", {kRunBeingDeleted});
}

absl::StatusOr<bool> ContinueRunDeletion(Database& database, RunId id) {
  // Each statement gives the executions that may have lost their last user.
  for (const char* const sql :
       {"DELETE FROM jobs WHERE run_id = ?1 AND position IN "
        "(SELECT position FROM jobs WHERE run_id = ?1 LIMIT ?2) RETURNING execution_id",
        "DELETE FROM earlier_executions WHERE run_id = ?1 AND execution_id IN "
        "(SELECT execution_id FROM earlier_executions WHERE run_id = ?1 LIMIT ?2) "
        "RETURNING execution_id"}) {
    ASSIGN_OR_RETURN(const std::vector<ExecutionId> executions,
                     QueryOldIds<ExecutionId>(database, sql, {Raw(id), kJobsDeletedAtOnce}));
    for (const ExecutionId execution : executions) {
      RETURN_IF_ERROR(DeleteExecutionIfUnused(database, execution));
    }
    if (std::ssize(executions) == kJobsDeletedAtOnce) return true;
  }
  // An execution can be started and given up before any job's row names it.
  ASSIGN_OR_RETURN(
      const std::vector<ExecutionId> unnamed,
      QueryOldIds<ExecutionId>(
          database,
          "SELECT execution_id FROM execution_plans p WHERE run_id = ? "
          "AND NOT EXISTS (SELECT 1 FROM jobs WHERE execution_id = p.execution_id) "
          "AND NOT EXISTS (SELECT 1 FROM earlier_executions WHERE execution_id = p.execution_id)",
          {Raw(id)}));
  for (const ExecutionId execution : unnamed) {
    RETURN_IF_ERROR(DeleteExecutionIfUnused(database, execution));
  }
  // Of the tags, only those of the cache ladder go. Another's claim keeps it from moving back.
  for (const char* const sql :
       {"DELETE FROM run_pins WHERE run_id = ?1 AND name IN "
        "(SELECT name FROM run_pins WHERE run_id = ?1 LIMIT ?2)",
        "DELETE FROM approvals WHERE run_id = ?1 AND position IN "
        "(SELECT position FROM approvals WHERE run_id = ?1 LIMIT ?2)",
        "DELETE FROM accepted_growth WHERE run_id = ?1 AND job IN "
        "(SELECT job FROM accepted_growth WHERE run_id = ?1 LIMIT ?2)",
        "DELETE FROM tags WHERE tag IN (SELECT tag FROM tags WHERE run_id = ?1 "
        "AND tag GLOB '*:buildml-*' AND tag NOT GLOB '*:buildml-*[/:]*' LIMIT ?2)"}) {
    RETURN_IF_ERROR(database.Execute(sql, {Raw(id), kRunRowsDeletedAtOnce}));
    if (database.changes() >= kRunRowsDeletedAtOnce) return true;
  }
  RETURN_IF_ERROR(database.Execute("DELETE FROM runs WHERE id = ?", {Raw(id)}));
  return false;
}

absl::StatusOr<std::vector<RunId>> ListLastRunsOfGoneRefs(Database& database) {
  return QueryOldIds<RunId>(
      database,
      "SELECT run_id FROM last_runs l WHERE repository NOT IN (SELECT name FROM repos) "
      "OR repository IN (SELECT repository FROM listed_repos) AND NOT EXISTS "
      "(SELECT 1 FROM polled_refs WHERE repository = l.repository AND ref = l.ref)",
      {});
}

absl::Status ForgetLastRun(Database& database, RunId id) {
  return database.Execute("DELETE FROM last_runs WHERE run_id = ?", {Raw(id)});
}

}  // namespace buildml::server
