// Searches across all executions, for checks and the replica.

#ifndef SERVER_STORAGE_DB_SEARCHES_H_
#define SERVER_STORAGE_DB_SEARCHES_H_

#include <string>
#include <vector>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The results and the pins that need a blob.
struct BlobUsers {
  std::vector<ExecutionId> results;
  std::vector<std::string> owners;
};

absl::StatusOr<BlobUsers> UsersOfBlob(Database& database, const std::string& sha256);

// The executions that are results in the cache.
absl::StatusOr<std::vector<ExecutionId>> ListResultIds(Database& database);

// A place in the list of expired executions. The default is its start.
struct ExpiredCursor {
  int64_t last_used = INT64_MAX;
  int64_t id = 0;
  bool at_end = false;
};

// The attempts of the next page of expired executions, most recently used first. Moves `cursor`.
absl::StatusOr<std::vector<std::string>> NextExpiredAttemptIds(Database& database,
                                                               ExpiredCursor& cursor);

struct LogSize {
  std::string attempt_id;
  int64_t bytes = 0;
};

// The logs of the `most` ended executions that were used last, in that order.
absl::StatusOr<std::vector<LogSize>> ListRecentLogs(Database& database, int64_t most);
// The attempts whose logs may still grow.
absl::StatusOr<std::vector<std::string>> ListUnendedAttemptIds(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_SEARCHES_H_
