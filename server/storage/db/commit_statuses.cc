#include "server/storage/db/commit_statuses.h"

#include "server/storage/db/database.h"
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

absl::StatusOr<bool> PruneStatuses(Database& database, absl::Time limit) {
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM status_pauses WHERE until < ?", {absl::ToUnixMicros(limit)}));
  // Times rise with ids, so only the first rows are read.
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM commit_statuses WHERE queued < ? AND id IN "
                       "(SELECT id FROM commit_statuses WHERE due IS NULL ORDER BY id LIMIT 200)",
                       {absl::ToUnixMicros(limit)}));
  return database.changes() > 0;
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

absl::StatusOr<bool> SaveStatusSource(Database& database, const v1::Run& run, bool is_fork,
                                      const std::string& variant, const std::string& destination,
                                      const v1::CommitStatus& status) {
  RETURN_IF_ERROR(database.Execute(
      "INSERT INTO status_sources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) "
      "ON CONFLICT DO UPDATE SET is_fork = ?7, has_run = ?8, delivery_id = ?9, record = ?10 "
      "WHERE delivery_id < ?9 OR (delivery_id = ?9 AND record != ?10)",
      {run.repository(), run.commit(), status.context(), destination, run.ref(), variant,
       int64_t{is_fork ? 1 : 0}, int64_t{run.id() != 0 ? 1 : 0}, run.delivery_id(),
       Blob{status.SerializeAsString()}}));
  if (database.changes() == 0) return false;
  // Deletes the superseded rows that have no run, which the upsert can miss because their variant
  // differs: a start that failed had no parameters yet, and a migration's rows have no variant.
  RETURN_IF_ERROR(database.Execute(
      "DELETE FROM status_sources WHERE repository = ?1 AND commit_id = ?2 AND context = ?3 "
      "AND destination = ?4 AND ref = ?5 AND NOT has_run "
      "AND (delivery_id < ?6 OR (delivery_id = ?6 AND variant = ''))",
      {run.repository(), run.commit(), status.context(), destination, run.ref(),
       run.delivery_id()}));
  return true;
}

absl::StatusOr<std::vector<StatusSource>> ReadStatusSources(Database& database,
                                                            const std::string& repository,
                                                            const std::string& destination,
                                                            const v1::CommitStatus& like) {
  std::vector<StatusSource> sources;
  RETURN_IF_ERROR(database.Query(
      "SELECT ref, is_fork, delivery_id, record FROM status_sources "
      "WHERE repository = ? AND commit_id = ? AND context = ? AND destination = ?",
      {repository, like.commit(), like.context(), destination},
      [&sources](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(v1::CommitStatus status, row.Parse<v1::CommitStatus>(3));
        sources.push_back({row.Text(0), row.Int(1) != 0, row.Int(2), std::move(status)});
        return absl::OkStatus();
      }));
  return sources;
}

absl::StatusOr<int64_t> CountStatusSources(Database& database, const v1::Run& run,
                                           const std::string& context) {
  return database.Int(
      "SELECT count(*) FROM status_sources WHERE repository = ? "
      "AND commit_id = ? AND context = ? AND ref = ?",
      {run.repository(), run.commit(), context, run.ref()});
}

absl::StatusOr<std::vector<v1::CommitStatus>> ListSharedStatuses(Database& database,
                                                                 const std::string& repository,
                                                                 const std::string& ref) {
  return database.Messages<v1::CommitStatus>(
      "SELECT record FROM status_sources s WHERE repository = ?1 AND ref = ?2 AND EXISTS "
      "(SELECT 1 FROM status_sources WHERE repository = ?1 AND commit_id = s.commit_id "
      "AND context = s.context AND destination = s.destination AND ref != ?2)",
      {repository, ref});
}

absl::Status DeleteStatusSources(Database& database, const std::string& repository,
                                 const std::string& ref) {
  return database.Execute("DELETE FROM status_sources WHERE repository = ? AND ref = ?",
                          {repository, ref});
}

}  // namespace buildml::server
