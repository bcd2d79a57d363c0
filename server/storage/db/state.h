// The scheduler's state in the database: saving its changes, and reading it back at a start.

#ifndef SERVER_STORAGE_DB_STATE_H_
#define SERVER_STORAGE_DB_STATE_H_

#include "server/scheduler/scheduler.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// An execution that has succeeded becomes a result here, and one that has ended is learned from.
absl::Status SaveChanges(Database& database, const Changes& changes, absl::Time now);

// The plans come without their keys' parts, whose parsing would be a large share of a restart.
absl::StatusOr<StoredState> LoadLiveState(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_STATE_H_
