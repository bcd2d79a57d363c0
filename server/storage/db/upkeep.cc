#include "server/storage/db/upkeep.h"

#include "server/storage/db/database.h"

namespace buildml::server {

absl::StatusOr<std::vector<std::string>> FindDatabaseFaults(Database& database) {
  return database.Texts(
      "SELECT integrity_check FROM pragma_integrity_check "
      "WHERE integrity_check != 'ok' UNION "
      "SELECT 'a row of ' || \"table\" || ' names none of ' || "
      "parent FROM pragma_foreign_key_check");
}

absl::Status WriteProbe(Database& database, absl::Time now) {
  return database.Execute("INSERT OR REPLACE INTO write_probe VALUES (1, ?)",
                          {absl::ToUnixMicros(now)});
}

absl::Status CopyDatabase(const Path& file, const Path& copy,
                          const std::function<absl::Status(Bytes)>& check_room) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Database> database,
                   Database::Open(file, Database::Access::kRead));
  ASSIGN_OR_RETURN(const int64_t size,
                   database->Int("SELECT page_count * page_size "
                                 "FROM pragma_page_count(), pragma_page_size()"));
  RETURN_IF_ERROR(check_room(Bytes(size)));
  return database->CopyTo(copy);
}

}  // namespace buildml::server
