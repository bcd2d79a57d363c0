// Approvals in the simulation: the jobs that need them, the people who answer, and the invariants.

#ifndef TESTS_FAULTS_APPROVALS_H_
#define TESTS_FAULTS_APPROVALS_H_

#include <functional>
#include <map>
#include <string>

#include "server/loop/loop_context.h"
#include "tests/faults/workload.h"

namespace buildml::faults {

// Makes some jobs of some pipelines need approval, and turns a few of those into gates.
void RequireApprovals(World& world, Pipeline& pipeline);

class Approvals {
 public:
  // Gives an event to the server, and tells how it ended once that is committed.
  using Call = std::function<void(std::function<absl::Status(server::LoopContext&)>,
                                  std::function<void(const absl::Status&)>)>;

  Approvals(World& world, Call call);

  // Gives the answer's request, if it has one, its subject. Subjects change once in a story, as
  // they do when a secret is set anew. Call it just before the scheduler is told.
  void OnPrepared(const server::SchedulerApi& scheduler, server::Prepared& prepared);
  // Checks the invariants, and has people answer the jobs that have begun to wait.
  void OnCommitted(const server::Changes& changes, server::Database& database);
  void OnRestored(server::Database& database);

 private:
  void Check(const server::ChangedJob& change, server::Database& database);
  void Notice(server::JobRef job, const v1::Approval& approval);
  void AnswerLater(server::JobRef job);

  World& world_;
  const Call call_;
  const absl::Time subjects_change_;
  // The request in the latest answer that the scheduler took, for each job that needs approval.
  std::map<server::JobRef, server::ApprovalRequest> requests_;
  // When each waiting job asked.
  std::map<server::JobRef, absl::Time> waiting_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_APPROVALS_H_
