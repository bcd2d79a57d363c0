#include "server/storage/db/tags.h"

#include "server/storage/db/database.h"
namespace buildml::server {

absl::StatusOr<TagRecord> ReadTag(Database& database, const std::string& tag) {
  TagRecord record;
  RETURN_IF_ERROR(database.Query("SELECT run_id, protected, written FROM tags WHERE tag = ?", {tag},
                                 [&record](const Row& row) {
                                   record = {RunId{row.Int(0)}, row.Int(1) != 0, row.Int(2) != 0};
                                   return absl::OkStatus();
                                 }));
  return record;
}

absl::Status ClaimTag(Database& database, const std::string& tag, RunId run, bool is_protected) {
  // A protected run takes a tag over from unprotected ones, however new they are.
  return database.Execute(
      "INSERT INTO tags VALUES (?1, ?2, ?3, 0) ON CONFLICT DO UPDATE "
      "SET run_id = iif(?3 > protected, ?2, max(run_id, ?2)), protected = max(protected, ?3)",
      {tag, Raw(run), int64_t{is_protected ? 1 : 0}});
}

absl::Status MarkTagWritten(Database& database, const std::string& tag) {
  return database.Execute("UPDATE tags SET written = 1 WHERE tag = ?", {tag});
}

}  // namespace buildml::server
