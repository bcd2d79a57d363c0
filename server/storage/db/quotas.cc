#include "server/storage/db/quotas.h"

#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

OwnerId OwnerInRow(const Row& row) { return {static_cast<v1::OwnerKind>(row.Int(0)), row.Text(1)}; }

absl::StatusOr<int64_t> FindStorageOwner(Database& database, const OwnerId& owner) {
  return database.Int("SELECT id FROM storage_owners WHERE kind = ? AND name = ?",
                      {int64_t{owner.kind}, owner.name});
}

absl::Status AddStorageCharge(Database& database, ExecutionId id, const OwnerId& owner,
                              int64_t bytes) {
  ASSIGN_OR_RETURN(int64_t owner_id, FindStorageOwner(database, owner));
  if (owner_id == 0) {
    RETURN_IF_ERROR(database.Execute("INSERT INTO storage_owners VALUES (NULL, ?, ?, 0)",
                                     {int64_t{owner.kind}, owner.name}));
    ASSIGN_OR_RETURN(owner_id, FindStorageOwner(database, owner));
  }
  return database.Execute(
      "INSERT OR IGNORE INTO storage_charges SELECT id, ?, ?, last_used FROM executions "
      "WHERE id = ?",
      {owner_id, bytes, Raw(id)});
}

}  // namespace

absl::StatusOr<OwnLimits> ReadQuotas(Database& database) {
  OwnLimits quotas;
  RETURN_IF_ERROR(database.Query(
      "SELECT kind, name, record FROM quotas", {}, [&quotas](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(quotas[OwnerInRow(row)], row.Parse<v1::QuotaLimits>(2));
        return absl::OkStatus();
      }));
  return quotas;
}

absl::Status SaveQuota(Database& database, const OwnerId& owner, const v1::QuotaLimits& limits) {
  const std::string record = limits.SerializeAsString();
  if (record.empty()) {
    return database.Execute("DELETE FROM quotas WHERE kind = ? AND name = ?",
                            {int64_t{owner.kind}, owner.name});
  }
  return database.Execute("INSERT OR REPLACE INTO quotas VALUES (?, ?, ?)",
                          {int64_t{owner.kind}, owner.name, Blob{record}});
}

absl::Status ChargeStorage(Database& database, ExecutionId id, const OwnerId& owner,
                           const std::string& token) {
  ASSIGN_OR_RETURN(const int64_t bytes,
                   database.Int("SELECT log_bytes + (SELECT coalesce(sum(size), 0) FROM "
                                "execution_files WHERE execution_id = ?1) FROM executions "
                                "WHERE id = ?1 AND state = 'ended'",
                                {Raw(id)}));
  if (bytes <= 0) return absl::OkStatus();
  RETURN_IF_ERROR(AddStorageCharge(database, id, owner, bytes));
  if (token.empty()) return absl::OkStatus();
  return AddStorageCharge(database, id, {v1::OWNER_KIND_TOKEN, token}, bytes);
}

absl::StatusOr<bool> HasUnchargedExecutions(Database& database) {
  ASSIGN_OR_RETURN(const int64_t rows, database.Int("SELECT count(*) FROM uncharged_executions"));
  return rows > 0;
}

absl::Status ChargeOldExecutions(Database& database, int64_t most) {
  std::vector<std::pair<ExecutionId, OwnerId>> old;
  RETURN_IF_ERROR(database.Query(
      "SELECT execution_id, repository, scope FROM execution_plans WHERE execution_id <= "
      "(SELECT last_id FROM uncharged_executions) ORDER BY execution_id DESC LIMIT ?",
      {most}, [&old](const Row& row) {
        old.emplace_back(ExecutionId{row.Int(0)}, OwnerId::OfScope(row.Text(1), row.Text(2)));
        return absl::OkStatus();
      }));
  for (const auto& [id, owner] : old) RETURN_IF_ERROR(ChargeStorage(database, id, owner, ""));
  if (std::ssize(old) < most) return database.Execute("DELETE FROM uncharged_executions");
  return database.Execute("UPDATE uncharged_executions SET last_id = ?",
                          {Raw(old.back().first) - 1});
}

absl::StatusOr<std::map<OwnerId, Bytes>> ReadStoredBytes(Database& database, Bytes least) {
  std::map<OwnerId, Bytes> stored;
  RETURN_IF_ERROR(database.Query("SELECT kind, name, bytes FROM storage_owners WHERE bytes > ?",
                                 {least.count()}, [&stored](const Row& row) {
                                   stored[OwnerInRow(row)] = Bytes(row.Int(2));
                                   return absl::OkStatus();
                                 }));
  return stored;
}

absl::StatusOr<Bytes> ReadStoredBytesOf(Database& database, const OwnerId& owner) {
  ASSIGN_OR_RETURN(const int64_t bytes,
                   database.Int("SELECT bytes FROM storage_owners WHERE kind = ? AND name = ?",
                                {int64_t{owner.kind}, owner.name}));
  return Bytes(bytes);
}

absl::StatusOr<std::vector<StorageCharge>> ListStorageCharges(Database& database,
                                                              const OwnerId& owner,
                                                              const Unused& after, int64_t most) {
  ASSIGN_OR_RETURN(const int64_t owner_id, FindStorageOwner(database, owner));
  ASSIGN_OR_RETURN(const int64_t latest_run,
                   database.Int("SELECT max(run_id) FROM jobs WHERE execution_id = "
                                "(SELECT execution_id FROM storage_charges WHERE owner_id = ? "
                                "ORDER BY last_used DESC, execution_id DESC LIMIT 1)",
                                {owner_id}));
  std::vector<StorageCharge> charges;
  RETURN_IF_ERROR(database.Query(
      "SELECT execution_id, last_used, bytes, "
      "EXISTS (SELECT 1 FROM jobs CROSS JOIN runs ON runs.id = run_id "
      "WHERE jobs.execution_id = c.execution_id AND runs.state IN (?1, ?2)), "
      "EXISTS (SELECT 1 FROM jobs INDEXED BY jobs_by_execution "
      "WHERE jobs.execution_id = c.execution_id AND run_id = ?3), "
      "EXISTS (SELECT 1 FROM execution_plans p CROSS JOIN runs ON runs.id = p.run_id "
      "WHERE p.execution_id = c.execution_id AND runs.state IN (?1, ?2)) "
      "FROM storage_charges c WHERE owner_id = ?4 AND (last_used, execution_id) > (?5, ?6) "
      "ORDER BY last_used, execution_id LIMIT ?7",
      {int64_t{v1::RUN_STATE_WAITING}, int64_t{v1::RUN_STATE_RUNNING}, latest_run, owner_id,
       absl::ToUnixMicros(after.last_used), Raw(after.id), most},
      [&charges](const Row& row) {
        charges.push_back({.execution = {ExecutionId{row.Int(0)}, absl::FromUnixMicros(row.Int(1))},
                           .size = Bytes(row.Int(2)),
                           .is_live = row.Int(3) != 0,
                           .has_live_starter = row.Int(5) != 0,
                           .is_latest = row.Int(4) != 0});
        return absl::OkStatus();
      }));
  return charges;
}

}  // namespace buildml::server
