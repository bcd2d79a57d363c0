// The SQL functions with which migrations rewrite protobuf records. Like the migration that uses
// it, a function is never edited once it is released.

#ifndef SERVER_STORAGE_DB_RECORD_UPGRADES_H_
#define SERVER_STORAGE_DB_RECORD_UPGRADES_H_

#include "server/storage/db/database.h"

namespace buildml::server {

absl::Status DefineRecordUpgrades(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_RECORD_UPGRADES_H_
