// One execution: a piece of work that any number of jobs may be waiting on.

#ifndef SERVER_SCHEDULER_EXECUTION_H_
#define SERVER_SCHEDULER_EXECUTION_H_

#include <memory>
#include <string>

#include "server/scheduler/fit.h"
#include "server/scheduler/quotas.h"
#include "server/scheduler/types.h"

namespace buildml::server {

struct TenantQueue;
struct NeedQueue;

struct Execution {
  ExecutionId id() const { return ExecutionId{record.id()}; }
  const v1::JobSpec& spec() const { return plan->spec(); }
  bool ended() const { return record.has_outcome(); }
  // Whether the latest attempt is on an agent.
  bool placed() const {
    return !record.attempts().empty() && latest().phase() != v1::ATTEMPT_PHASE_ENDED;
  }
  bool queued() const { return !ended() && !placed(); }
  // Whether the latest attempt is in a cluster, and its Pod has attached.
  bool has_pod() const {
    return !record.attempts().empty() && record.pod_instances().contains(latest().id());
  }
  // Whether a job with the same key may wait on this execution: its scope is the job's or the
  // protected one, and it cannot be held up or failed by a request or a limit that the job does not
  // have.
  bool Serves(const v1::JobSpec& job) const;
  // The job's requirements and sizing. Valid only while the execution is queued, since the
  // requirements are borrowed from its NeedQueue.
  SizedRequest sized_request() const;
  // Whether `attempt` was lost with its agent, and a report on it would still be accepted.
  bool MayComeBack(const v1::Attempt& attempt) const;
  // Refuses any later report on the lost `attempt`, so that MayComeBack is false for good, and adds
  // a note to the attempt's message.
  void Disown(v1::Attempt& attempt);
  const v1::Attempt& latest() const { return *record.attempts().rbegin(); }
  v1::Attempt& latest() { return *record.mutable_attempts()->rbegin(); }

  std::shared_ptr<const records::ExecutionPlan> plan;
  // As in Prepared::Work, until it has been stored.
  std::shared_ptr<const PackedPlan> packed;
  records::ExecutionRecord record;
  Payers payers = {};
  // The sizing and the queues are fixed while the execution is queued.
  Sizing sizing;
  NeedQueue* need_queue = nullptr;
  TenantQueue* tenant_queue = nullptr;
};

// The name of the job `named`, for a message shown on the job `reader`. A job of another repository
// is not named, as the reader's viewers may not be allowed to see it.
std::string NameFor(const Execution& reader, const Execution& named, bool with_run);

// `outcome` without its output files and values, which are stored on the execution and not repeated
// on the attempt.
v1::Outcome OutcomeForAttempt(v1::Outcome outcome);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_EXECUTION_H_
