#include "server/storage/db/approvals.h"

#include <limits>

#include "common/api/times.h"
#include "server/storage/db/database.h"

namespace buildml::server {

absl::Status SaveApproval(Database& database, const ChangedJob& change) {
  // Only a job that has ever asked has a subject, which a retry leaves in place.
  if (change.record.approval_subject().empty()) return absl::OkStatus();
  const v1::Job& job = change.record.job();
  ASSIGN_OR_RETURN(const int64_t newest, database.Int("SELECT max(id) FROM executions"));
  if (job.approval().state() != v1::APPROVAL_STATE_APPROVED) {
    return database.Execute(
        "UPDATE approvals SET last_execution = ? "
        "WHERE run_id = ? AND position = ? AND last_execution IS NULL",
        {newest, Raw(change.run), int64_t{job.index()}});
  }
  return database.Execute("INSERT OR IGNORE INTO approvals VALUES (?, ?, ?, ?, NULL, ?)",
                          {Raw(change.run), int64_t{job.index()},
                           absl::ToUnixMicros(FromProto(job.approval().decide_time())), newest,
                           Blob{job.approval().SerializeAsString()}});
}

absl::StatusOr<std::map<int, v1::Approval>> ReadApprovals(Database& database, RunId run,
                                                          std::optional<ExecutionId> execution) {
  std::map<int, v1::Approval> approvals;
  RETURN_IF_ERROR(database.Query(
      "SELECT position, record FROM approvals WHERE run_id = ?1 "
      "AND after_execution < ?2 AND (last_execution IS NULL OR last_execution >= ?2)",
      {Raw(run), execution ? Raw(*execution) : std::numeric_limits<int64_t>::max()},
      [&approvals](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(approvals[static_cast<int>(row.Int(0))], row.Parse<v1::Approval>(1));
        return absl::OkStatus();
      }));
  return approvals;
}

}  // namespace buildml::server
