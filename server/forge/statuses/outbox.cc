#include "server/forge/statuses/outbox.h"

namespace buildml::server {

absl::Status QueueStatus(Database& database, const std::string& repository,
                         const std::string& destination, int64_t delivery_id,
                         const v1::CommitStatus& status, absl::Time now) {
  return database.Execute(
      "INSERT OR REPLACE INTO commit_statuses "
      "(repository, commit_id, context, ref, delivery_id, record, queued, due) "
      "SELECT ?1, ?2, lower(?3), ?4, ?5, ?6, ?7, ?7 WHERE NOT EXISTS (SELECT 1 FROM "
      "commit_statuses "
      "WHERE repository = ?1 AND commit_id = ?2 AND context = lower(?3) AND ref = ?4 "
      "AND delivery_id = ?5 AND record = ?6)",
      {repository, status.commit(), status.context(), destination, delivery_id,
       Blob{status.SerializeAsString()}, absl::ToUnixMicros(now)});
}

absl::StatusOr<std::vector<v1::CommitStatus>> StatusesOfDelivery(Database& database,
                                                                 int64_t delivery_id) {
  std::vector<v1::CommitStatus> statuses;
  RETURN_IF_ERROR(database.Query(
      "SELECT record, due, error FROM commit_statuses WHERE delivery_id = ? ORDER BY context",
      {delivery_id}, [&statuses](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(statuses.emplace_back(), row.Parse<v1::CommitStatus>(0));
        statuses.back().set_error(row.Text(2));
        statuses.back().set_sent(row.IsNull(1) && row.Text(2).empty());
        return absl::OkStatus();
      }));
  return statuses;
}

absl::StatusOr<int64_t> CountUnsentStatuses(Database& database) {
  return database.Int("SELECT count(*) FROM commit_statuses WHERE due IS NOT NULL");
}

absl::Status PruneStatuses(Database& database, absl::Time limit) {
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM status_pauses WHERE until < ?", {absl::ToUnixMicros(limit)}));
  return database.Execute("DELETE FROM commit_statuses WHERE queued < ? AND due IS NULL",
                          {absl::ToUnixMicros(limit)});
}

absl::StatusOr<std::vector<QueuedStatus>> FirstStatuses(Database& database) {
  std::vector<QueuedStatus> first;
  // SQLite takes the other columns from the row that has the minimum.
  RETURN_IF_ERROR(
      database.Query("SELECT id, repository, record, queued, min(due), tries FROM commit_statuses "
                     "WHERE due IS NOT NULL GROUP BY repository ORDER BY min(due)",
                     {}, [&first](const Row& row) -> absl::Status {
                       ASSIGN_OR_RETURN(v1::CommitStatus status, row.Parse<v1::CommitStatus>(2));
                       first.push_back({row.Int(0), row.Text(1), std::move(status),
                                        absl::FromUnixMicros(row.Int(3)),
                                        absl::FromUnixMicros(row.Int(4)), row.Int(5)});
                       return absl::OkStatus();
                     }));
  return first;
}

absl::Status RecordStatusTry(Database& database, int64_t id, const std::string& error,
                             std::optional<absl::Time> retry) {
  return database.Execute(
      "UPDATE commit_statuses SET tries = tries + 1, error = ?, due = nullif(?, 0) WHERE id = ?",
      {error, absl::ToUnixMicros(retry.value_or(absl::UnixEpoch())), id});
}

absl::StatusOr<absl::Time> ReadStatusPause(Database& database, const std::string& account) {
  ASSIGN_OR_RETURN(const int64_t until,
                   database.Int("SELECT until FROM status_pauses WHERE account = ?", {account}));
  return absl::FromUnixMicros(until);
}

absl::Status SaveStatusPause(Database& database, const std::string& account, absl::Time until) {
  return database.Execute("INSERT OR REPLACE INTO status_pauses VALUES (?, ?)",
                          {account, absl::ToUnixMicros(until)});
}

}  // namespace buildml::server
