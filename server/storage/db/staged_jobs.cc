#include "server/storage/db/staged_jobs.h"

#include <limits>

#include "server/storage/db/database.h"
#include "server/storage/db/runs.h"

namespace buildml::server {

absl::StatusOr<RunId> BeginStaging(Database& database) {
  ASSIGN_OR_RETURN(const RunId id, NextRunId(database));
  RETURN_IF_ERROR(
      database.Execute("INSERT INTO runs (id, repository, pipeline, number, state, record) "
                       "VALUES (?1, '', '', ?1, -1, x'')",
                       {Raw(id)}));
  return id;
}

absl::Status StageJobs(Database& database, RunId id, const std::vector<StagedJob>& jobs) {
  for (const StagedJob& job : jobs) {
    RETURN_IF_ERROR(database.Execute(
        "INSERT INTO jobs (run_id, position, name, revision, record) VALUES (?, ?, ?, 1, ?)",
        {Raw(id), int64_t{job.index}, job.name, Blob{job.record}}));
  }
  return absl::OkStatus();
}

absl::Status EndStaging(Database& database, RunId id) {
  // The jobs have no run for a moment. The pragma ends with the transaction.
  RETURN_IF_ERROR(database.RunScript("PRAGMA defer_foreign_keys = ON"));
  return database.Execute("DELETE FROM runs WHERE id = ? AND state = -1", {Raw(id)});
}

absl::StatusOr<bool> DropStagedJobs(Database& database, RunId id, int64_t most) {
  ASSIGN_OR_RETURN(const int64_t is_hidden,
                   database.Int("SELECT 1 FROM runs WHERE id = ? AND state = -1", {Raw(id)}));
  if (is_hidden == 0) return false;
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM jobs WHERE run_id = ?1 AND position IN "
                       "(SELECT position FROM jobs WHERE run_id = ?1 LIMIT ?2)",
                       {Raw(id), most}));
  if (database.changes() == most) return true;
  RETURN_IF_ERROR(database.Execute("DELETE FROM runs WHERE id = ?", {Raw(id)}));
  return false;
}

absl::Status DropAllStagedJobs(Database& database) {
  while (true) {
    ASSIGN_OR_RETURN(const int64_t id, database.Int("SELECT max(id) FROM runs WHERE state = -1"));
    if (id == 0) return absl::OkStatus();
    RETURN_IF_ERROR(
        DropStagedJobs(database, RunId{id}, std::numeric_limits<int64_t>::max()).status());
  }
}

}  // namespace buildml::server
