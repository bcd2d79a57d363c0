// What became of a job's tests in the other attempts that had the same inputs.

#ifndef SERVER_STORAGE_DB_TEST_HISTORY_H_
#define SERVER_STORAGE_DB_TEST_HISTORY_H_

#include <string>
#include <vector>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The failed and flaky tests of the last 50 executions that have the inputs of `id`, newest first.
// Only executions in its own scope and the protected one count, as for the cache.
absl::StatusOr<std::vector<v1::FailedTest>> FailuresOnSameInputs(Database& database,
                                                                 ExecutionId id);

// Marks the failed tests in the execution's `report` that another attempt has shown to be flaky.
absl::Status MarkKnownFlakyTests(Database& database, ExecutionId id, v1::TestReport& report);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_TEST_HISTORY_H_
