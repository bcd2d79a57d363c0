// The statements of provenance that outlast the runs from which they were made.

#ifndef SERVER_STORAGE_DB_KEPT_STATEMENTS_H_
#define SERVER_STORAGE_DB_KEPT_STATEMENTS_H_

#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Names the statement of `execution` or, if that is zero, of `job`. The other member is zero.
struct StatementKey {
  ExecutionId execution{};
  JobRef job{};

  auto operator<=>(const StatementKey&) const = default;
};

// A statement's JSON, which is empty if it has no subjects. Nothing unless it is complete.
absl::StatusOr<std::optional<std::string>> ReadKeptStatement(Database& database,
                                                             const StatementKey& key);
// The statements with a subject, starting past `after`: those of executions, and then those of
// jobs.
absl::StatusOr<std::vector<StatementKey>> KeptStatementsAbout(Database& database,
                                                              const std::string& sha256,
                                                              const StatementKey& after,
                                                              int64_t most);

// A statement is stored in parts, each of which may be repeated: first SaveKeptStatement, and last
// CompleteKeptStatement. An empty `content` leaves what is there.
absl::Status SaveKeptStatement(Database& database, const StatementKey& key,
                               const std::string& content);
absl::Status AddKeptSubject(Database& database, const StatementKey& key, const std::string& sha256);
// Keeps the statement `need`, which must be stored, for as long as that of `key`.
absl::Status AddKeptNeed(Database& database, const StatementKey& key, const StatementKey& need);
absl::Status CompleteKeptStatement(Database& database, const StatementKey& key);
// Keeps a statement, and so all that it needs, for good.
absl::Status MarkStatementReleased(Database& database, const StatementKey& key);

// Whether DeleteSomeLooseStatements has work to do.
absl::StatusOr<bool> HasLooseStatements(Database& database);
// Deletes a few rows of the statements that nothing needs any more.
absl::Status DeleteSomeLooseStatements(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_KEPT_STATEMENTS_H_
