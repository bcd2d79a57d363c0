// Reading the live runs and executions at a start, in no more memory than they may have.

#ifndef SERVER_STORAGE_DB_LIVE_RUNS_H_
#define SERVER_STORAGE_DB_LIVE_RUNS_H_

#include <map>
#include <string>

#include "server/footprint/run_size.h"
#include "server/scheduler/scheduler.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

struct LiveRunSize {
  Bytes InUse() const { return size.InUse() + outlines; }

  std::string owner;
  RunSize size;
  // The outlines that no earlier run has too.
  Bytes outlines;
};
using LiveRunSizes = std::map<RunId, LiveRunSize>;

// Adds the live runs and executions to `state`, and returns the runs' sizes. If those come to more
// than `most`, it still measures them all, but adds none.
absl::StatusOr<LiveRunSizes> ReadLiveRuns(Database& database, Bytes most, StoredState& state);

// Cancels runs until the others take no more than `most`: each time, the largest run of the owner
// who holds the most. Returns the records of the cancelled runs.
absl::StatusOr<std::vector<records::RunRecord>> CancelRunsOver(Database& database,
                                                               const LiveRunSizes& sizes,
                                                               Bytes most, absl::Time now);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_LIVE_RUNS_H_
