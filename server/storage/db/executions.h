// The history of executions in the database.

#ifndef SERVER_STORAGE_DB_EXECUTIONS_H_
#define SERVER_STORAGE_DB_EXECUTIONS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/changes.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Every attempt of the execution that may have a log. The pointers are into `record`.
std::vector<const v1::Attempt*> AttemptsAndHelpers(const records::ExecutionRecord& record);

absl::StatusOr<records::ExecutionRecord> ReadExecution(Database& database, ExecutionId id);
// Reads an execution's plan, including the parts that its key was hashed from.
absl::StatusOr<records::ExecutionPlan> ReadExecutionPlan(Database& database, ExecutionId id);
// The execution's own row must exist.
absl::Status InsertExecutionPlan(Database& database, const ChangedExecution& change);
// Makes whole the spec of each order, of which the scheduler may have had only the outline. An
// order whose plan is damaged is taken out, and returned with its agent's name.
absl::StatusOr<std::multimap<std::string, v1::Assignment>> CompleteOrders(Database& database,
                                                                          Orders& orders);

// Empty for a job that has never run.
absl::StatusOr<records::Profile> ReadProfile(Database& database, const std::string& repository,
                                             const std::string& pipeline, const std::string& job);

struct EarlierExecution {
  ExecutionId id{};
  std::string scope;
  RunId run{};
  bool expired = false;
  bool is_result = false;
};

// The newest executions before `before` that had this key, in any scope.
absl::StatusOr<std::vector<EarlierExecution>> ExecutionsWithKey(Database& database,
                                                                const std::string& key,
                                                                ExecutionId before);

// The plans of the newest results before `before` that `like`'s scope may read: those of the same
// job or, if it has none, of other cells of its matrix.
absl::StatusOr<std::vector<records::ExecutionPlan>> ResultsLike(Database& database,
                                                                const records::ExecutionPlan& like,
                                                                ExecutionId before);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_EXECUTIONS_H_
