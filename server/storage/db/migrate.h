// Bringing a database up to this version's schema.

#ifndef SERVER_STORAGE_DB_MIGRATE_H_
#define SERVER_STORAGE_DB_MIGRATE_H_

#include <memory>
#include <string>
#include <vector>

#include "server/storage/db/database.h"

namespace buildml::server {

// The files of migrations/, in order.
std::vector<std::string> Migrations();

// Runs the scripts that the database has not had yet, all or none. Its user_version is the number
// already run. A database that has had more than `scripts` holds is refused.
absl::Status Migrate(Database& database, const std::vector<std::string>& scripts);

// Opens a data folder's database for writing, and migrates it. One of an older format N is first
// copied to backups/format-N.db.
absl::StatusOr<std::unique_ptr<Database>> OpenMigrated(
    const Path& data_dir, const std::vector<std::string>& scripts = Migrations());

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_MIGRATE_H_
