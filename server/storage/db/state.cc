#include "server/storage/db/state.h"

#include <limits>

#include "common/api/reports.h"
#include "common/api/terms.h"
#include "server/storage/db/approvals.h"
#include "server/storage/db/database.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/live_runs.h"
#include "server/storage/db/quotas.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/subjects.h"

namespace buildml::server {
namespace {

absl::Status KeepFiles(Database& database, int64_t execution_id, const v1::Outcome& outcome) {
  for (const v1::File* file : BlobsOf(outcome)) {
    RETURN_IF_ERROR(database.Execute("INSERT OR IGNORE INTO execution_files VALUES (?, ?, ?)",
                                     {file->sha256(), execution_id, file->size()}));
  }
  return absl::OkStatus();
}

absl::Status SaveEnding(Database& database, const records::ExecutionPlan& plan,
                        const records::ExecutionRecord& record) {
  RETURN_IF_ERROR(KeepFiles(database, record.id(), record.outcome()));
  RETURN_IF_ERROR(SaveSubjects(database, record));
  RETURN_IF_ERROR(ChargeStorage(database, ExecutionId{record.id()},
                                OwnerId::OfScope(plan.spec().repository(), plan.spec().scope()),
                                record.quota_token()));
  // A build that someone entered with a shell is not cached, since they may have changed its
  // outputs.
  if (Succeeded(record.outcome()) && !plan.key().empty() && !record.outcome().entered()) {
    RETURN_IF_ERROR(database.Execute(
        "INSERT OR REPLACE INTO results (execution_id, key, scope) VALUES (?, ?, ?)",
        {record.id(), plan.key(), plan.spec().scope()}));
  }
  if (record.attempts().empty()) return absl::OkStatus();
  const std::string& repository = plan.spec().repository();
  ASSIGN_OR_RETURN(records::Profile profile,
                   ReadProfile(database, repository, plan.pipeline(), plan.job()));
  Learn(plan, record, profile);
  return database.Execute(
      "INSERT OR REPLACE INTO profiles VALUES (?, ?, ?, ?)",
      {repository, plan.pipeline(), plan.job(), Blob{profile.SerializeAsString()}});
}

absl::Status SaveExecution(Database& database, const ChangedExecution& change, absl::Time now) {
  const records::ExecutionRecord& record = change.record;
  const records::ExecutionPlan& plan = *change.plan;
  int64_t log_bytes = 0;
  for (const v1::Attempt* attempt : AttemptsAndHelpers(record)) {
    log_bytes += attempt->outcome().log_bytes();
  }
  RETURN_IF_ERROR(
      database.Execute("INSERT INTO executions VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE "
                       "SET state = ?2, last_used = ?3, log_bytes = ?4, record = ?5",
                       {record.id(), record.has_outcome() ? "ended" : "live",
                        absl::ToUnixMicros(now), log_bytes, Blob{record.SerializeAsString()}}));
  if (change.is_new) RETURN_IF_ERROR(InsertExecutionPlan(database, change));
  for (const v1::Attempt& attempt : record.attempts()) {
    RETURN_IF_ERROR(KeepFiles(database, record.id(), attempt.outcome()));
  }
  return record.has_outcome() ? SaveEnding(database, plan, record) : absl::OkStatus();
}

absl::Status SaveRun(Database& database, const records::RunRecord& record) {
  const v1::Run& run = record.run();
  return database.Execute(
      "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, nullif(?7, ''), ?8, ?9, "
      "coalesce(nullif(?10, ''), 'manual'), ?11) "
      "ON CONFLICT (id) DO UPDATE SET state = ?5, record = ?6",
      {run.id(), run.repository(), run.pipeline(), run.number(), int64_t{run.state()},
       Blob{record.SerializeAsString()}, IsWorkingTree(run) ? "" : run.ref(), run.name(), run.ref(),
       run.event(), run.scope()});
}

absl::Status SaveJob(Database& database, const ChangedJob& change) {
  RETURN_IF_ERROR(SaveApproval(database, change));
  const v1::Job& job = change.record.job();
  const std::string name = job.replaced() ? "" : job.name();
  // Setting the name rewrites its index even if it is the same, so it is set only where it can
  // change.
  return database.Execute(
      job.placeholder() || change.record.has_position()
          ? "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, nullif(?5, 0), ?6) ON CONFLICT DO UPDATE "
            "SET name = ?3, revision = ?4, execution_id = nullif(?5, 0), record = ?6"
          : "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, nullif(?5, 0), ?6) ON CONFLICT DO UPDATE "
            "SET revision = ?4, execution_id = nullif(?5, 0), record = ?6",
      {Raw(change.run), int64_t{job.index()}, name, change.revision, job.execution_id(),
       Blob{change.record.SerializeAsString()}});
}

}  // namespace

absl::Status SaveChanges(Database& database, const Changes& changes, absl::Time now) {
  for (const records::AgentRecord& agent : changes.agents) {
    RETURN_IF_ERROR(database.Execute("INSERT OR REPLACE INTO agents VALUES (?, ?)",
                                     {agent.name(), Blob{agent.SerializeAsString()}}));
  }
  for (const std::string& name : changes.removed_agents) {
    RETURN_IF_ERROR(database.Execute("DELETE FROM agents WHERE name = ?", {name}));
  }
  for (const ChangedExecution& change : changes.executions) {
    RETURN_IF_ERROR(SaveExecution(database, change, now));
  }
  for (const records::RunRecord& run : changes.runs) RETURN_IF_ERROR(SaveRun(database, run));
  for (const ChangedJob& job : changes.jobs) {
    RETURN_IF_ERROR(SaveJob(database, job));
    RETURN_IF_ERROR(SaveSubjects(database, job.run, job.record));
  }
  for (const ExecutionId id : changes.hits) {
    RETURN_IF_ERROR(
        database.Execute("UPDATE results SET hits = hits + 1 WHERE execution_id = ?", {Raw(id)}));
    RETURN_IF_ERROR(database.Execute("UPDATE executions SET last_used = ? WHERE id = ?",
                                     {absl::ToUnixMicros(now), Raw(id)}));
  }
  return absl::OkStatus();
}

absl::StatusOr<StoredState> LoadLiveState(Database& database, RunMemory* memory, absl::Time now) {
  StoredState state;
  ASSIGN_OR_RETURN(state.quotas, ReadQuotas(database));
  ASSIGN_OR_RETURN(state.agents,
                   database.Messages<records::AgentRecord>("SELECT record FROM agents"));
  ASSIGN_OR_RETURN(
      const int64_t last,
      database.Int("SELECT max(last_execution, coalesce((SELECT max(id) FROM executions), 0)) "
                   "FROM retention_state"));
  state.last_execution = ExecutionId{last};
  const Bytes unlimited(std::numeric_limits<int64_t>::max());
  const Bytes most = memory == nullptr ? unlimited : memory->most_to_load();
  ASSIGN_OR_RETURN(LiveRunSizes sizes, ReadLiveRuns(database, most, state));
  if (memory == nullptr) return state;
  ASSIGN_OR_RETURN(state.cancelled, CancelRunsOver(database, sizes, most, now));
  if (!state.cancelled.empty()) {
    ASSIGN_OR_RETURN(sizes, ReadLiveRuns(database, unlimited, state));
  }
  memory->CloseAll();
  for (const auto& [id, run] : sizes) memory->Restore(id, run.owner, run.size, run.outlines);
  return state;
}

}  // namespace buildml::server
