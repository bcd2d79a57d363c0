#include "server/storage/db/kept_statements.h"

#include "absl/strings/str_cat.h"
#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

constexpr int64_t kStatementRowsAtOnce = 64;
constexpr char kHasStatementKey[] = "execution_id = ?1 AND run_id = ?2 AND position = ?3";

absl::Status UpdateKeptStatement(Database& database, const StatementKey& key, const char* change) {
  return database.Execute(
      absl::StrCat("UPDATE kept_statements SET ", change, " WHERE ", kHasStatementKey),
      {Raw(key.execution), Raw(key.job.run), int64_t{key.job.index}});
}

// Deletes up to `most` rows of a statement that nothing needs, and returns how many.
absl::StatusOr<int64_t> DeleteKeptStatement(Database& database, int64_t id, int64_t most) {
  std::vector<int64_t> needs;
  RETURN_IF_ERROR(database.Query(
      "DELETE FROM kept_needs WHERE statement_id = ?1 AND need_id IN "
      "(SELECT need_id FROM kept_needs WHERE statement_id = ?1 LIMIT ?2) RETURNING need_id",
      {id, most}, [&needs](const Row& row) {
        needs.push_back(row.Int(0));
        return absl::OkStatus();
      }));
  for (const int64_t need : needs) {
    RETURN_IF_ERROR(database.Execute("UPDATE kept_statements SET loose = 1 WHERE id = ?", {need}));
  }
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM kept_subjects WHERE statement_id = ?1 AND sha256 IN "
                       "(SELECT sha256 FROM kept_subjects WHERE statement_id = ?1 LIMIT ?2)",
                       {id, most}));
  const int64_t deleted = std::ssize(needs) + database.changes();
  if (deleted >= most) return deleted;
  RETURN_IF_ERROR(database.Execute("DELETE FROM kept_statements WHERE id = ?", {id}));
  return deleted + 1;
}

}  // namespace

absl::StatusOr<std::optional<std::string>> ReadKeptStatement(Database& database,
                                                             const StatementKey& key) {
  ASSIGN_OR_RETURN(
      std::vector<std::string> found,
      database.Texts(
          absl::StrCat("SELECT content FROM kept_statements WHERE complete AND ", kHasStatementKey),
          {Raw(key.execution), Raw(key.job.run), int64_t{key.job.index}}));
  if (found.empty()) return std::nullopt;
  return std::move(found.front());
}

absl::StatusOr<std::vector<StatementKey>> KeptStatementsAbout(Database& database,
                                                              const std::string& sha256,
                                                              const StatementKey& after,
                                                              int64_t most) {
  std::vector<StatementKey> keys;
  RETURN_IF_ERROR(database.Query(
      "SELECT execution_id, run_id, position FROM kept_subjects "
      "CROSS JOIN kept_statements ON id = statement_id WHERE sha256 = ? "
      "AND (run_id, position, execution_id) > (?, ?, ?) "
      "ORDER BY run_id, position, execution_id LIMIT ?",
      {sha256, Raw(after.job.run), int64_t{after.job.index}, Raw(after.execution), most},
      [&keys](const Row& row) {
        keys.push_back(
            {ExecutionId{row.Int(0)}, {RunId{row.Int(1)}, static_cast<int>(row.Int(2))}});
        return absl::OkStatus();
      }));
  return keys;
}

absl::Status SaveKeptStatement(Database& database, const StatementKey& key,
                               const std::string& content) {
  return database.Execute(
      "INSERT INTO kept_statements (execution_id, run_id, position, content) "
      "VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET content = ?4 WHERE ?4 != ''",
      {Raw(key.execution), Raw(key.job.run), int64_t{key.job.index}, content});
}

absl::Status AddKeptSubject(Database& database, const StatementKey& key,
                            const std::string& sha256) {
  return database.Execute(
      absl::StrCat("INSERT OR IGNORE INTO kept_subjects SELECT ?4, id FROM kept_statements WHERE ",
                   kHasStatementKey),
      {Raw(key.execution), Raw(key.job.run), int64_t{key.job.index}, sha256});
}

absl::Status AddKeptNeed(Database& database, const StatementKey& key, const StatementKey& need) {
  return database.Execute(
      "INSERT OR IGNORE INTO kept_needs SELECT s.id, n.id FROM kept_statements s, kept_statements "
      "n "
      "WHERE s.execution_id = ? AND s.run_id = ? AND s.position = ? "
      "AND n.execution_id = ? AND n.run_id = ? AND n.position = ?",
      {Raw(key.execution), Raw(key.job.run), int64_t{key.job.index}, Raw(need.execution),
       Raw(need.job.run), int64_t{need.job.index}});
}

absl::Status CompleteKeptStatement(Database& database, const StatementKey& key) {
  return UpdateKeptStatement(database, key, "complete = 1");
}

absl::Status MarkStatementReleased(Database& database, const StatementKey& key) {
  return UpdateKeptStatement(database, key, "released = 1");
}

absl::StatusOr<bool> HasLooseStatements(Database& database) {
  ASSIGN_OR_RETURN(const int64_t id,
                   database.Int("SELECT id FROM kept_statements WHERE loose LIMIT 1"));
  return id != 0;
}

absl::Status DeleteSomeLooseStatements(Database& database) {
  for (int64_t left = kStatementRowsAtOnce; left > 0;) {
    ASSIGN_OR_RETURN(const int64_t id,
                     database.Int("SELECT id FROM kept_statements WHERE loose LIMIT 1"));
    if (id == 0) break;
    // A statement that is going stops being complete, so that it is made again if it is wanted
    // before its last row has gone.
    ASSIGN_OR_RETURN(
        const int64_t is_unneeded,
        database.Int(
            "SELECT NOT released AND NOT EXISTS (SELECT 1 FROM kept_needs WHERE need_id = ?1) "
            "AND NOT EXISTS (SELECT 1 FROM executions WHERE id = s.execution_id) "
            "FROM kept_statements s WHERE id = ?1",
            {id}));
    RETURN_IF_ERROR(database.Execute(is_unneeded != 0
                                         ? "UPDATE kept_statements SET complete = 0 WHERE id = ?"
                                         : "UPDATE kept_statements SET loose = 0 WHERE id = ?",
                                     {id}));
    --left;
    if (is_unneeded == 0) continue;
    ASSIGN_OR_RETURN(const int64_t deleted, DeleteKeptStatement(database, id, left + 1));
    left -= deleted;
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
