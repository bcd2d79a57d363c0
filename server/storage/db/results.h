// The cache of results in the database, and retention's queries.

#ifndef SERVER_STORAGE_DB_RESULTS_H_
#define SERVER_STORAGE_DB_RESULTS_H_

#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/cache.pb.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The results with `key` that `scope` may read, its own first.
absl::StatusOr<std::vector<ExecutionId>> FindResults(Database& database, const std::string& key,
                                                     const std::string& scope);
// Drops a result, and returns whether there was one.
absl::StatusOr<bool> DropResult(Database& database, ExecutionId id);

struct StoredResult {
  ExecutionId id{};
  v1::Result result;  // Without its parts and outcome.
};

// Newest first, starting below `before`.
absl::StatusOr<std::vector<StoredResult>> ListResults(Database& database,
                                                      const v1::ResultFilter& filter,
                                                      ExecutionId before, int64_t most);
// The same, but only their ids.
absl::StatusOr<std::vector<ExecutionId>> ListMatchingResultIds(Database& database,
                                                               const v1::ResultFilter& filter,
                                                               ExecutionId before, int64_t most);
// Up to `most` of the different keys that the matching results have.
absl::StatusOr<std::vector<std::string>> FirstMatchingKeys(Database& database,
                                                           const v1::ResultFilter& filter,
                                                           int64_t most);

struct Unused {
  ExecutionId id{};
  absl::Time last_used = absl::InfinitePast();
};

// The ended executions that no live run uses, least recently used first, starting past `after`.
absl::StatusOr<std::vector<Unused>> ListUnused(Database& database, const Unused& after,
                                               int64_t most);
// The size of every blob and log that is kept, but for pinned blobs.
absl::StatusOr<Bytes> StoredSize(Database& database);
// The logs' part of StoredSize.
absl::StatusOr<Bytes> StoredLogSize(Database& database);

inline constexpr int64_t kFilesExpiredAtOnce = 200;

// Gives up an execution's result, files and logs, and queues them for removal. Returns the number
// of files, or nothing if it has been used since it was listed. Files past kFilesExpiredAtOnce are
// left to ContinueExpiry.
absl::StatusOr<std::optional<int64_t>> Expire(Database& database, const Unused& execution);
// An execution that has expired and still has files, if any.
absl::StatusOr<std::optional<ExecutionId>> FindUnfinishedExpiry(Database& database);
// Gives up more of such an execution's files, and returns their number.
absl::StatusOr<int64_t> ContinueExpiry(Database& database, ExecutionId id);
absl::StatusOr<bool> IsBlobKept(Database& database, const std::string& sha256);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_RESULTS_H_
