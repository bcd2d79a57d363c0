// The history of approvals, for provenance.

#ifndef SERVER_STORAGE_DB_APPROVALS_H_
#define SERVER_STORAGE_DB_APPROVALS_H_

#include <map>
#include <optional>
#include <vector>

#include "server/scheduler/changes.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Notes that a job has been approved, or that its approval no longer stands. The executions of the
// same batch must have been saved.
absl::Status SaveApproval(Database& database, const ChangedJob& change);

// The approvals of a run's jobs, by index: those that stood when `execution` was created or,
// without one, those that stand now.
absl::StatusOr<std::map<int, v1::Approval>> ReadApprovals(Database& database, RunId run,
                                                          std::optional<ExecutionId> execution);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_APPROVALS_H_
