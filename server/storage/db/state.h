// The scheduler's state in the database: saving its changes, and reading it back at a start.

#ifndef SERVER_STORAGE_DB_STATE_H_
#define SERVER_STORAGE_DB_STATE_H_

#include "server/footprint/run_memory.h"
#include "server/scheduler/scheduler.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Stores the scheduler's changes. An execution that has succeeded becomes a cached result here, and
// one that has ended updates its job's profile.
absl::Status SaveChanges(Database& database, const Changes& changes, absl::Time now);

// Reads the agents and the unfinished runs and executions. Plans come without the parts of their
// keys, and with only the outline of any spec that is not tiny. With `memory`, the runs get their
// accounts, and those that it has no room for are cancelled in the database instead.
absl::StatusOr<StoredState> LoadLiveState(Database& database, RunMemory* memory = nullptr,
                                          absl::Time now = absl::UnixEpoch());

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_STATE_H_
