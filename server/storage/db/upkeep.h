// Checking and copying the database as a whole.

#ifndef SERVER_STORAGE_DB_UPKEEP_H_
#define SERVER_STORAGE_DB_UPKEEP_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/units.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// One line for each fault that SQLite's checks of pages and foreign keys find.
absl::StatusOr<std::vector<std::string>> FindDatabaseFaults(Database& database);

// Changes a row that nothing reads, to learn whether the disk takes writes.
absl::Status WriteProbe(Database& database, absl::Time now);

// Writes a durable copy of one committed state to the new file `copy`, unless `check_room` refuses
// its size. Writers go on meanwhile.
absl::Status CopyDatabase(const Path& file, const Path& copy,
                          const std::function<absl::Status(Bytes)>& check_room);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_UPKEEP_H_
