// The approvals that a statement lists.

#ifndef SERVER_PROVENANCE_APPROVALS_H_
#define SERVER_PROVENANCE_APPROVALS_H_

#include <optional>
#include <vector>

#include "common/provenance/statement.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The approvals of `job` and of all the jobs that it needs, however indirectly, by their indices.
// They are those that stood when `execution` was created or, without one, those that stand now.
absl::StatusOr<std::vector<provenance::Approval>> ApprovalsBehind(
    Database& database, JobRef job, std::optional<ExecutionId> execution);

}  // namespace buildml::server

#endif  // SERVER_PROVENANCE_APPROVALS_H_
