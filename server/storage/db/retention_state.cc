#include "server/storage/db/retention_state.h"

#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

constexpr int64_t kQueuePage = 200;
constexpr int64_t kSmallRowsAtOnce = 200;

absl::StatusOr<std::vector<QueuedFile>> QueuedFiles(Database& database, absl::string_view sql,
                                                    SqlValues values) {
  std::vector<QueuedFile> files;
  RETURN_IF_ERROR(database.Query(sql, values, [&files](const Row& row) {
    files.push_back({row.Int(0), row.Text(1)});
    return absl::OkStatus();
  }));
  return files;
}

absl::StatusOr<int64_t> DeleteSomeBefore(Database& database, absl::string_view sql,
                                         absl::Time limit) {
  RETURN_IF_ERROR(database.Execute(sql, {absl::ToUnixMicros(limit), kSmallRowsAtOnce}));
  return database.changes();
}

}  // namespace

absl::StatusOr<bool> KeepsByDefault(Database& database) {
  ASSIGN_OR_RETURN(const int64_t keeps,
                   database.Int("SELECT keeps_by_default FROM retention_state"));
  return keeps != 0;
}

absl::Status KeepByDefault(Database& database) {
  return database.Execute("UPDATE retention_state SET keeps_by_default = 1");
}

absl::StatusOr<DatabaseSize> ReadDatabaseSize(Database& database) {
  DatabaseSize size;
  RETURN_IF_ERROR(
      database.Query("SELECT page_count * page_size, freelist_count * page_size "
                     "FROM pragma_page_count(), pragma_page_size(), pragma_freelist_count()",
                     {}, [&size](const Row& row) {
                       size = {Bytes(row.Int(0)), Bytes(row.Int(1))};
                       return absl::OkStatus();
                     }));
  return size;
}

absl::Status QueueBlob(Database& database, const std::string& sha256) {
  return database.Execute("INSERT INTO unkept_blobs (sha256) VALUES (?)", {sha256});
}

absl::StatusOr<bool> IsBlobQueued(Database& database, const std::string& sha256) {
  ASSIGN_OR_RETURN(const int64_t found,
                   database.Int("SELECT 1 FROM unkept_blobs WHERE sha256 = ? LIMIT 1", {sha256}));
  return found != 0;
}

absl::StatusOr<std::vector<QueuedFile>> ListQueuedBlobs(Database& database, int64_t after) {
  return QueuedFiles(database,
                     "SELECT id, sha256 FROM unkept_blobs WHERE id > ? ORDER BY id LIMIT ?",
                     {after, kQueuePage});
}

absl::Status DequeueBlob(Database& database, int64_t id) {
  return database.Execute("DELETE FROM unkept_blobs WHERE id = ?", {id});
}

absl::StatusOr<std::vector<QueuedFile>> ListQueuedLogs(Database& database) {
  return QueuedFiles(database,
                     "SELECT id, attempt_id FROM expired_logs WHERE removed IS NULL LIMIT ?",
                     {kQueuePage});
}

absl::Status MarkLogRemoved(Database& database, int64_t id, absl::Time now) {
  return database.Execute("UPDATE expired_logs SET removed = ? WHERE id = ?",
                          {absl::ToUnixMicros(now), id});
}

absl::StatusOr<std::vector<QueuedFile>> ListExpiredLogs(Database& database, int64_t before) {
  return QueuedFiles(
      database, "SELECT id, attempt_id FROM expired_logs WHERE id < ? ORDER BY id DESC LIMIT ?",
      {before, kQueuePage});
}

absl::StatusOr<int64_t> ForgetSomeRemovedLogs(Database& database, absl::Time limit) {
  return DeleteSomeBefore(database,
                          "DELETE FROM expired_logs WHERE id IN (SELECT id FROM expired_logs WHERE "
                          "removed < ? LIMIT ?)",
                          limit);
}

absl::StatusOr<int64_t> DeleteSomeAuditEntries(Database& database, absl::Time limit) {
  // Times rise with ids, so only the first rows are read. The newest entry stays, or its id would
  // be given again.
  return DeleteSomeBefore(database,
                          "DELETE FROM audit_entries WHERE time < ? AND id IN "
                          "(SELECT id FROM audit_entries ORDER BY id LIMIT ?) "
                          "AND id < (SELECT max(id) FROM audit_entries)",
                          limit);
}

absl::StatusOr<int64_t> DeleteSomeFailingPipelines(Database& database, absl::Time limit) {
  return DeleteSomeBefore(
      database,
      "DELETE FROM failing_pipelines WHERE (repository, pipeline, ref, event, variant) IN "
      "(SELECT repository, pipeline, ref, event, variant FROM failing_pipelines "
      "WHERE started < ? LIMIT ?)",
      limit);
}

absl::StatusOr<int64_t> CountOldAuditEntries(Database& database, absl::Time limit) {
  return database.Int(
      "SELECT count(*) FROM audit_entries "
      "WHERE time < ? AND id < (SELECT max(id) FROM audit_entries)",
      {absl::ToUnixMicros(limit)});
}

absl::StatusOr<std::map<std::string, Absence>> ReadAbsences(Database& database) {
  std::map<std::string, Absence> absences;
  RETURN_IF_ERROR(database.Query("SELECT name, since_time, noticed FROM absent_agents", {},
                                 [&absences](const Row& row) {
                                   absences[row.Text(0)] = {absl::FromUnixMicros(row.Int(1)),
                                                            absl::FromUnixMicros(row.Int(2))};
                                   return absl::OkStatus();
                                 }));
  return absences;
}

absl::Status SaveAbsence(Database& database, const std::string& agent, const Absence& absence) {
  return database.Execute(
      "REPLACE INTO absent_agents VALUES (?, ?, ?)",
      {agent, absl::ToUnixMicros(absence.since), absl::ToUnixMicros(absence.noticed)});
}

absl::Status DeleteAbsence(Database& database, const std::string& agent) {
  return database.Execute("DELETE FROM absent_agents WHERE name = ?", {agent});
}

}  // namespace buildml::server
