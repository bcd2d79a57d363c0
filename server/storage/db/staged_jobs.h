// Storing the jobs of a large run in several transactions, before the run itself. Until then they
// belong to a row of `runs` with the state -1 and no repository, which no reader sees.

#ifndef SERVER_STORAGE_DB_STAGED_JOBS_H_
#define SERVER_STORAGE_DB_STAGED_JOBS_H_

#include <string>
#include <vector>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

struct StagedJob {
  int index = 0;
  std::string name;
  // A serialized JobRecord.
  std::string record;
};

// Takes the next run's id, and makes the hidden row.
absl::StatusOr<RunId> BeginStaging(Database& database);
// Stores the jobs as SaveChanges would for a new run.
absl::Status StageJobs(Database& database, RunId id, const std::vector<StagedJob>& jobs);
// Removes the hidden row. SaveChanges must store the run itself in the same transaction.
absl::Status EndStaging(Database& database, RunId id);
// Deletes up to `most` of the jobs, and the hidden row with the last. Returns whether any are left.
// It leaves a run alone that is not hidden.
absl::StatusOr<bool> DropStagedJobs(Database& database, RunId id, int64_t most);
// Deletes what a server that stopped left staged.
absl::Status DropAllStagedJobs(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_STAGED_JOBS_H_
