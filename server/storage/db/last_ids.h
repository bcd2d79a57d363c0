// The highest ids that a database has given out, which an older copy of it must not give again.

#ifndef SERVER_STORAGE_DB_LAST_IDS_H_
#define SERVER_STORAGE_DB_LAST_IDS_H_

#include <map>
#include <string>
#include <utility>

#include "server/storage/db/readers.h"

namespace buildml::server {

struct LastIds {
  bool operator==(const LastIds&) const = default;
  // Raises each id and number to `other`'s.
  void Merge(const LastIds& other);

  // As in DatabaseVersion.
  std::string database_id;
  // By table.
  std::map<std::string, int64_t> ids;
  // By repository and pipeline.
  std::map<std::pair<std::string, std::string>, int64_t> run_numbers;
};

// The database's ids, with no run numbers. It is quick however long the history is.
absl::StatusOr<LastIds> QueryLastIds(Database& database);
// The database's ids and run numbers. `earlier` is empty or an earlier answer, which spares it the
// older runs.
absl::StatusOr<LastIds> QueryLastIdsAndNumbers(Database& database, const LastIds& earlier);

// Writes a small database to the new file `path`, for ReadLastIdsCopy.
absl::Status WriteLastIdsCopy(const LastIds& last, const Path& path);
absl::StatusOr<LastIds> ReadLastIdsCopy(Database& copy);

// Has the database give only ids more than `margin` above those of `last`, and run numbers above
// its, in a transaction of its own. Returns the id of the next run.
absl::StatusOr<int64_t> SkipIdsPast(Database& database, const LastIds& last, int64_t margin);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_LAST_IDS_H_
