#include "server/storage/db/results.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/storage/db/database.h"
#include "server/storage/db/executions.h"

namespace buildml::server {
namespace {

// The SQL condition that a row of `executions` has ended and that no live run uses it.
std::string IsUnused() {
  return absl::StrCat(
      "state = 'ended' AND NOT EXISTS (SELECT 1 FROM jobs CROSS JOIN runs ON runs.id = run_id "
      "WHERE execution_id = executions.id AND runs.state IN (",
      v1::RUN_STATE_WAITING, ", ", v1::RUN_STATE_RUNNING, "))");
}

// The end of a query of `results r` and `execution_plans`, newest first. Its values are the id to
// start below, the filter's key, repository, scope and job, and the most rows.
std::string MatchingResults(const v1::ResultFilter& filter) {
  // With a key, the "+" keeps SQLite from walking every result to save a sort.
  const char* const id = filter.key().empty() ? "r.execution_id" : "+r.execution_id";
  return absl::StrCat("WHERE ", id, " < ?1 ",
                      filter.key().empty() ? "" : "AND r.key BETWEEN ?2 AND ?2 || 'g' ",
                      "AND ?3 IN ('', repository) AND ?4 IN ('', r.scope) "
                      "AND (?5 IN ('', job) OR instr(job, ?5 || '[') = 1) ORDER BY ",
                      id, " DESC LIMIT ?6");
}

}  // namespace

absl::StatusOr<std::vector<ExecutionId>> FindResults(Database& database, const std::string& key,
                                                     const std::string& scope) {
  std::vector<ExecutionId> found;
  RETURN_IF_ERROR(database.Query(
      "SELECT execution_id FROM results WHERE key = ?1 AND scope IN (?2, ?3) ORDER BY scope != ?2",
      {key, scope, kProtectedScope}, [&found](const Row& row) {
        found.push_back(ExecutionId{row.Int(0)});
        return absl::OkStatus();
      }));
  return found;
}

absl::StatusOr<bool> DropResult(Database& database, ExecutionId id) {
  RETURN_IF_ERROR(database.Execute("DELETE FROM results WHERE execution_id = ?", {Raw(id)}));
  return database.changes() > 0;
}

absl::StatusOr<std::vector<StoredResult>> ListResults(Database& database,
                                                      const v1::ResultFilter& filter,
                                                      ExecutionId before, int64_t most) {
  const std::string sql = absl::StrCat(
      "SELECT id, r.key, repository, r.scope, job, run_id, hits, last_used, record, log_bytes + "
      "(SELECT coalesce(sum(size), 0) FROM execution_files f WHERE f.execution_id = id) "
      "FROM results r CROSS JOIN execution_plans p ON p.execution_id = r.execution_id "
      "CROSS JOIN executions ON id = r.execution_id ",
      MatchingResults(filter));
  std::vector<StoredResult> found;
  RETURN_IF_ERROR(database.Query(
      sql, {Raw(before), filter.key(), filter.repository(), filter.scope(), filter.job(), most},
      [&found](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(const auto record, row.Parse<records::ExecutionRecord>(8));
        found.push_back({.id = ExecutionId{row.Int(0)}});
        v1::Result& result = found.back().result;
        result.set_key(row.Text(1));
        result.set_repository(row.Text(2));
        result.set_scope(row.Text(3));
        result.set_job(row.Text(4));
        result.set_run_id(row.Int(5));
        result.set_hits(row.Int(6));
        *result.mutable_last_use_time() = ToProto(absl::FromUnixMicros(row.Int(7)));
        *result.mutable_create_time() = record.end_time();
        result.set_size_bytes(row.Int(9));
        return absl::OkStatus();
      }));
  return found;
}

absl::StatusOr<std::vector<ExecutionId>> ListMatchingResultIds(Database& database,
                                                               const v1::ResultFilter& filter,
                                                               ExecutionId before, int64_t most) {
  std::vector<ExecutionId> ids;
  RETURN_IF_ERROR(database.Query(
      "SELECT r.execution_id FROM results r "
      "CROSS JOIN execution_plans p ON p.execution_id = r.execution_id " +
          MatchingResults(filter),
      {Raw(before), filter.key(), filter.repository(), filter.scope(), filter.job(), most},
      [&ids](const Row& row) {
        ids.push_back(ExecutionId{row.Int(0)});
        return absl::OkStatus();
      }));
  return ids;
}

absl::StatusOr<std::vector<std::string>> FirstMatchingKeys(Database& database,
                                                           const v1::ResultFilter& filter,
                                                           int64_t most) {
  return database.Texts(
      absl::StrCat("SELECT DISTINCT r.key FROM results r "
                   "CROSS JOIN execution_plans p ON p.execution_id = r.execution_id ",
                   MatchingResults(filter)),
      {std::numeric_limits<int64_t>::max(), filter.key(), filter.repository(), filter.scope(),
       filter.job(), most});
}

absl::StatusOr<std::vector<Unused>> ListUnused(Database& database, const Unused& after,
                                               int64_t most) {
  std::vector<Unused> found;
  RETURN_IF_ERROR(database.Query(
      absl::StrCat("SELECT id, last_used FROM executions WHERE ", IsUnused(),
                   " AND (last_used, id) > (?, ?) ORDER BY last_used, id LIMIT ?"),
      {absl::ToUnixMicros(after.last_used), Raw(after.id), most}, [&found](const Row& row) {
        found.push_back({ExecutionId{row.Int(0)}, absl::FromUnixMicros(row.Int(1))});
        return absl::OkStatus();
      }));
  return found;
}

absl::StatusOr<Bytes> StoredSize(Database& database) {
  ASSIGN_OR_RETURN(const int64_t size,
                   database.Int("SELECT file_bytes + log_bytes FROM retention_state"));
  return Bytes(size);
}

absl::StatusOr<Bytes> StoredLogSize(Database& database) {
  ASSIGN_OR_RETURN(const int64_t size, database.Int("SELECT log_bytes FROM retention_state"));
  return Bytes(size);
}

absl::StatusOr<std::optional<int64_t>> Expire(Database& database, const Unused& execution) {
  RETURN_IF_ERROR(database.Execute(
      absl::StrCat("UPDATE executions SET state = 'expired' WHERE id = ? AND last_used = ? AND ",
                   IsUnused()),
      {Raw(execution.id), absl::ToUnixMicros(execution.last_used)}));
  if (database.changes() == 0) return std::nullopt;
  RETURN_IF_ERROR(DropResult(database, execution.id).status());
  ASSIGN_OR_RETURN(const records::ExecutionRecord record, ReadExecution(database, execution.id));
  for (const v1::Attempt* attempt : AttemptsAndHelpers(record)) {
    RETURN_IF_ERROR(
        database.Execute("INSERT INTO expired_logs (attempt_id) VALUES (?)", {attempt->id()}));
  }
  ASSIGN_OR_RETURN(const int64_t files, ContinueExpiry(database, execution.id));
  return std::optional(files);
}

absl::StatusOr<std::optional<ExecutionId>> FindUnfinishedExpiry(Database& database) {
  ASSIGN_OR_RETURN(const int64_t id,
                   database.Int("SELECT execution_id FROM expiring_executions LIMIT 1"));
  if (id == 0) return std::nullopt;
  return ExecutionId{id};
}

absl::StatusOr<int64_t> ContinueExpiry(Database& database, ExecutionId id) {
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM execution_files WHERE execution_id = ?1 AND sha256 IN "
                       "(SELECT sha256 FROM execution_files WHERE execution_id = ?1 LIMIT ?2)",
                       {Raw(id), kFilesExpiredAtOnce}));
  const int64_t files = database.changes();
  RETURN_IF_ERROR(database.Execute(files < kFilesExpiredAtOnce
                                       ? "DELETE FROM expiring_executions WHERE execution_id = ?"
                                       : "INSERT OR IGNORE INTO expiring_executions VALUES (?)",
                                   {Raw(id)}));
  return files;
}

absl::StatusOr<bool> IsBlobKept(Database& database, const std::string& sha256) {
  ASSIGN_OR_RETURN(const int64_t found,
                   database.Int("SELECT 1 FROM execution_files WHERE sha256 = ?1 UNION ALL "
                                "SELECT 1 FROM blob_pins WHERE sha256 = ?1 LIMIT 1",
                                {sha256}));
  return found != 0;
}

}  // namespace buildml::server
