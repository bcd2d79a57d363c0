#include "server/storage/db/searches.h"

#include "server/storage/db/database.h"
#include "server/storage/db/executions.h"

namespace buildml::server {
namespace {

absl::StatusOr<std::vector<ExecutionId>> ExecutionIds(Database& database, absl::string_view sql,
                                                      SqlValues values) {
  std::vector<ExecutionId> ids;
  RETURN_IF_ERROR(database.Query(sql, values, [&ids](const Row& row) {
    ids.push_back(ExecutionId{row.Int(0)});
    return absl::OkStatus();
  }));
  return ids;
}

}  // namespace

absl::StatusOr<BlobUsers> UsersOfBlob(Database& database, const std::string& sha256) {
  BlobUsers users;
  ASSIGN_OR_RETURN(users.results, ExecutionIds(database,
                                               "SELECT execution_id FROM execution_files "
                                               "JOIN results USING (execution_id) WHERE sha256 = ?",
                                               {sha256}));
  ASSIGN_OR_RETURN(users.owners,
                   database.Texts("SELECT owner FROM blob_pins WHERE sha256 = ?", {sha256}));
  return users;
}

absl::StatusOr<std::vector<ExecutionId>> ListResultIds(Database& database) {
  return ExecutionIds(database, "SELECT execution_id FROM results", {});
}

absl::StatusOr<std::vector<std::string>> NextExpiredAttemptIds(Database& database,
                                                               ExpiredCursor& cursor) {
  std::vector<std::string> ids;
  cursor.at_end = true;
  RETURN_IF_ERROR(
      database.Query("SELECT last_used, id, record FROM executions WHERE state = 'expired' "
                     "AND (last_used, id) < (?, ?) ORDER BY last_used DESC, id DESC LIMIT 1000",
                     {cursor.last_used, cursor.id}, [&](const Row& row) -> absl::Status {
                       ASSIGN_OR_RETURN(const auto record, row.Parse<records::ExecutionRecord>(2));
                       for (const v1::Attempt* attempt : AttemptsAndHelpers(record))
                         ids.push_back(attempt->id());
                       cursor = {.last_used = row.Int(0), .id = row.Int(1), .at_end = false};
                       return absl::OkStatus();
                     }));
  return ids;
}

absl::StatusOr<std::vector<LogSize>> ListRecentLogs(Database& database, int64_t most) {
  std::vector<LogSize> logs;
  RETURN_IF_ERROR(database.Query(
      "SELECT record FROM executions WHERE state = 'ended' ORDER BY last_used DESC LIMIT ?", {most},
      [&logs](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(const auto record, row.Parse<records::ExecutionRecord>(0));
        for (const v1::Attempt* attempt : AttemptsAndHelpers(record)) {
          const bool is_final = attempt->id() == record.final_attempt_id();
          const v1::Outcome& outcome = is_final ? record.outcome() : attempt->outcome();
          logs.push_back({attempt->id(), static_cast<int64_t>(outcome.log_bytes())});
        }
        return absl::OkStatus();
      }));
  return logs;
}

absl::StatusOr<std::vector<std::string>> ListUnendedAttemptIds(Database& database) {
  std::vector<std::string> ids;
  RETURN_IF_ERROR(database.Query("SELECT record FROM executions WHERE state = 'live'", {},
                                 [&ids](const Row& row) -> absl::Status {
                                   ASSIGN_OR_RETURN(const auto record,
                                                    row.Parse<records::ExecutionRecord>(0));
                                   for (const v1::Attempt* attempt : AttemptsAndHelpers(record)) {
                                     if (attempt->phase() != v1::ATTEMPT_PHASE_ENDED)
                                       ids.push_back(attempt->id());
                                   }
                                   return absl::OkStatus();
                                 }));
  return ids;
}

}  // namespace buildml::server
