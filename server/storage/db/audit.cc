#include "server/storage/db/audit.h"

#include "absl/strings/str_cat.h"
#include "common/api/times.h"
#include "server/storage/db/database.h"

namespace buildml::server {

namespace {

v1::AuditEntry AuditEntryOf(const Row& row) {
  v1::AuditEntry entry;
  entry.set_id(row.Int(0));
  *entry.mutable_time() = ToProto(absl::FromUnixMicros(row.Int(1)));
  entry.set_actor(row.Text(2));
  entry.set_action(row.Text(3));
  entry.set_detail(row.Text(4));
  entry.set_outcome(row.Text(5));
  entry.set_peer(row.Text(6));
  return entry;
}

}  // namespace

absl::StatusOr<int64_t> InsertAuditEntry(Database& database, const v1::AuditEntry& entry,
                                         absl::Time now) {
  return database.Int(
      "INSERT INTO audit_entries VALUES (NULL, ?, ?, ?, ?, '', ?) RETURNING id",
      {absl::ToUnixMicros(now), entry.actor(), entry.action(), entry.detail(), entry.peer()});
}

absl::Status SetAuditOutcome(Database& database, int64_t id, absl::StatusCode outcome) {
  return database.Execute("UPDATE audit_entries SET outcome = ? WHERE id = ?",
                          {absl::StatusCodeToString(outcome), id});
}

absl::StatusOr<std::vector<v1::AuditEntry>> ListAuditEntries(
    Database& database, const v1::ListAuditEntriesRequest& filter, int64_t before, int64_t most) {
  std::vector<v1::AuditEntry> entries;
  // Only the filters that are set go into the SQL, so that SQLite can use the index for them.
  RETURN_IF_ERROR(database.Query(
      absl::StrCat(
          "SELECT id, time, actor, action, detail, outcome, peer FROM audit_entries WHERE id < ?1",
          filter.actor().empty() ? "" : " AND actor = ?2",
          filter.action().empty() ? "" : " AND action = ?3", " ORDER BY id DESC LIMIT ?4"),
      {before, filter.actor(), filter.action(), most}, [&entries](const Row& row) {
        entries.push_back(AuditEntryOf(row));
        return absl::OkStatus();
      }));
  return entries;
}

}  // namespace buildml::server
