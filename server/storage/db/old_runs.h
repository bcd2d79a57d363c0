// Deleting runs from the database. Each function that writes does a bounded amount of work.

#ifndef SERVER_STORAGE_DB_OLD_RUNS_H_
#define SERVER_STORAGE_DB_OLD_RUNS_H_

#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// A page of runs in the order of their ids, starting past `after`.
absl::StatusOr<std::vector<records::RunRecord>> ListRunsAfter(Database& database, RunId after);

absl::StatusOr<int64_t> CountRuns(Database& database);
absl::StatusOr<int64_t> CountJobsOfRun(Database& database, RunId id);

// Why a run stays, however old it is.
enum class RunKeeper {
  kNone,
  // A build that it started is under way, or still has its files and logs.
  kFiles,
  // It is the last protected success of a pipeline with `wheel.max_growth`.
  kBaseline,
};

absl::StatusOr<RunKeeper> FindRunKeeper(Database& database, const v1::Run& run);

// The executions that a run started and that the jobs of other runs name.
absl::StatusOr<std::vector<ExecutionId>> ExecutionsUsedElsewhere(Database& database, RunId id);

// Whether the run that started an execution has been deleted, perhaps with the execution.
absl::StatusOr<bool> WasStarterDeleted(Database& database, ExecutionId id);

// Makes a run one that has been deleted, for every reader, unless it has changed since `record` was
// read. Returns whether it did. `plan` is the run's.
absl::StatusOr<bool> BeginRunDeletion(Database& database, const records::RunRecord& record,
                                      const records::RunPlan& plan);
// The runs whose deletion has begun, and that still have rows.
absl::StatusOr<std::vector<RunId>> ListRunsBeingDeleted(Database& database);
// Deletes a few rows of such a run, and returns whether any is left. An execution goes with the
// last run that names it.
absl::StatusOr<bool> ContinueRunDeletion(Database& database, RunId id);

// The deleted runs that are remembered for a branch or tag, or a repository, that is gone.
absl::StatusOr<std::vector<RunId>> ListLastRunsOfGoneRefs(Database& database);
absl::Status ForgetLastRun(Database& database, RunId id);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_OLD_RUNS_H_
