#include "server/provenance/approvals.h"

#include <set>

#include "common/api/times.h"
#include "server/storage/db/approvals.h"
#include "server/storage/db/runs.h"

namespace buildml::server {

absl::StatusOr<std::vector<provenance::Approval>> ApprovalsBehind(
    Database& database, JobRef job, std::optional<ExecutionId> execution) {
  ASSIGN_OR_RETURN(const auto given, ReadApprovals(database, job.run, execution));
  std::vector<provenance::Approval> approvals;
  if (given.empty()) return approvals;
  // Jobs are matched by name, since a retry gives the cells of a computed matrix new indices.
  std::set<std::string> names;
  std::set<int> seen;
  for (std::vector<int> unseen = {job.index}; !unseen.empty();) {
    const int index = unseen.back();
    unseen.pop_back();
    if (!seen.insert(index).second) continue;
    ASSIGN_OR_RETURN(const records::JobRecord record, ReadJob(database, {job.run, index}));
    names.insert(record.job().name());
    unseen.insert(unseen.end(), record.needs().begin(), record.needs().end());
  }
  for (const auto& [index, approval] : given) {
    ASSIGN_OR_RETURN(const records::JobRecord approved, ReadJob(database, {job.run, index}));
    if (!names.contains(approved.job().name())) continue;
    std::set<std::string> sources;
    for (const v1::ApprovalRule& rule : approval.rules()) sources.insert(rule.source());
    approvals.push_back({.job = approved.job().name(),
                         .approver = approval.actor(),
                         .time = FromProto(approval.decide_time()),
                         .comment = approval.comment(),
                         .required_by = {sources.begin(), sources.end()},
                         .subject = approval.subject()});
  }
  return approvals;
}

}  // namespace buildml::server
