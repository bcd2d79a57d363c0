// The queues and marks by which retention goes on where it left off.

#ifndef SERVER_STORAGE_DB_RETENTION_STATE_H_
#define SERVER_STORAGE_DB_RETENTION_STATE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/units.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Runs its argument in a transaction that may write, and waits for the commit.
using WriteDatabase = std::function<absl::Status(const std::function<absl::Status(Database&)>&)>;

// Whether an age of history that the settings leave out is no limit, and not its default.
absl::StatusOr<bool> KeepsByDefault(Database& database);
absl::Status KeepByDefault(Database& database);

struct DatabaseSize {
  Bytes file;
  // The pages that deletions have freed, which are filled before the file grows.
  Bytes reusable;
};

absl::StatusOr<DatabaseSize> ReadDatabaseSize(Database& database);

// An entry of a queue of files to remove: a blob's digest, or the attempt id of a log.
struct QueuedFile {
  int64_t id = 0;
  std::string name;
};

// Queues a blob for removal. One that loses its last row or pin is queued by a trigger.
absl::Status QueueBlob(Database& database, const std::string& sha256);
absl::StatusOr<bool> IsBlobQueued(Database& database, const std::string& sha256);
// A page of the queue, starting past the id `after`.
absl::StatusOr<std::vector<QueuedFile>> ListQueuedBlobs(Database& database, int64_t after);
absl::Status DequeueBlob(Database& database, int64_t id);

// A page of the logs that have expired and are not yet removed.
absl::StatusOr<std::vector<QueuedFile>> ListQueuedLogs(Database& database);
absl::Status MarkLogRemoved(Database& database, int64_t id, absl::Time now);
// A page of the expired logs that are still remembered, newest first, starting below `before`.
absl::StatusOr<std::vector<QueuedFile>> ListExpiredLogs(Database& database, int64_t before);

// Each of these deletes a few rows from before `limit`, and returns how many. Zero: none is left.
absl::StatusOr<int64_t> ForgetSomeRemovedLogs(Database& database, absl::Time limit);
absl::StatusOr<int64_t> DeleteSomeAuditEntries(Database& database, absl::Time limit);
absl::StatusOr<int64_t> DeleteSomeFailingPipelines(Database& database, absl::Time limit);

// How many entries DeleteSomeAuditEntries would delete in all.
absl::StatusOr<int64_t> CountOldAuditEntries(Database& database, absl::Time limit);

struct Absence {
  // As in the agent's record.
  absl::Time since;
  // When the server first saw that the agent was away.
  absl::Time noticed;
};

// By the agent's name.
absl::StatusOr<std::map<std::string, Absence>> ReadAbsences(Database& database);
absl::Status SaveAbsence(Database& database, const std::string& agent, const Absence& absence);
absl::Status DeleteAbsence(Database& database, const std::string& agent);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_RETENTION_STATE_H_
