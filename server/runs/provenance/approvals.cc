#include "server/runs/provenance/approvals.h"

#include <map>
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
  // The name of each job that has been reached, by index.
  std::map<int, std::string> names;
  for (std::vector<int> unseen = {job.index}; !unseen.empty();) {
    const int index = unseen.back();
    unseen.pop_back();
    if (names.contains(index)) continue;
    ASSIGN_OR_RETURN(const records::JobRecord record, ReadJob(database, {job.run, index}));
    names[index] = record.job().name();
    unseen.insert(unseen.end(), record.needs().begin(), record.needs().end());
  }
  for (const auto& [index, approval] : given) {
    if (!names.contains(index)) continue;
    std::set<std::string> sources;
    for (const v1::ApprovalRule& rule : approval.rules()) sources.insert(rule.source());
    approvals.push_back({.job = names[index],
                         .approver = approval.actor(),
                         .time = FromProto(approval.decide_time()),
                         .comment = approval.comment(),
                         .required_by = {sources.begin(), sources.end()},
                         .subject = approval.subject()});
  }
  return approvals;
}

}  // namespace buildml::server
