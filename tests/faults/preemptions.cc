#include "tests/faults/preemptions.h"

#include <algorithm>

#include "common/api/interruptions.h"
#include "common/api/terms.h"
#include "server/scheduler/pod_waits.h"
#include "server/scheduler/pools.h"
#include "server/scheduler/preemption_rules.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/state.h"

namespace buildml::faults {

bool Preemptions::IsUnstarted(const v1::Attempt& attempt) {
  return server::WasTakenBack(attempt) ||
         (attempt.outcome().failure() == v1::FAILURE_KIND_HANDED_BACK &&
          attempt.pod().never_started());
}

void Preemptions::OnCommitted(const server::Changes& changes, server::Database& database) {
  for (const server::ChangedExecution& change : changes.executions) {
    CheckAttempts(change);
    if (change.record.attempts().empty()) continue;
    const v1::Attempt& latest = *change.record.attempts().rbegin();
    if (!latest.preemption().empty() && preempted_.insert(latest.id()).second) {
      CheckStop(change, database);
    }
    if (latest.phase() == v1::ATTEMPT_PHASE_UPLOADING) uploading_.insert(latest.id());
  }
  for (const server::records::AgentRecord& agent : changes.agents) {
    if (!agent.host().going_away().empty()) CheckDeparture(agent, database);
  }
}

void Preemptions::CheckStop(const server::ChangedExecution& victim, server::Database& database) {
  const server::records::ExecutionRecord& record = victim.record;
  const std::string& id = record.attempts().rbegin()->id();
  world_.Note("committed: attempt ", id, " is stopped for execution ", record.preempted_for());
  world_.Expect(record.terms().repeatable(), "attempt ", id,
                " is preempted, but is not repeatable");
  world_.Expect(!uploading_.contains(id), "attempt ", id, " is preempted as it uploads");
  const server::ExecutionId urgent_id{record.preempted_for()};
  const absl::StatusOr<server::records::ExecutionRecord> urgent =
      server::ReadExecution(database, urgent_id);
  const absl::StatusOr<server::records::ExecutionPlan> plan =
      server::ReadExecutionPlan(database, urgent_id);
  BUILDML_CHECK(urgent.ok() && plan.ok());
  world_.Expect(!server::IsForkScope(plan->spec().scope()), "a fork preempts attempt ", id);
  world_.Expect(!urgent->has_outcome() && plan->run_id() != victim.plan->run_id() &&
                    (urgent->terms().priority() > record.terms().priority() ||
                     (record.terms().background() && !urgent->terms().background())),
                "attempt ", id, " is preempted for a job that is no more urgent");
}

void Preemptions::CheckAttempts(const server::ChangedExecution& change) {
  const server::records::ExecutionRecord& record = change.record;
  world_.Expect(!WasInterrupted(record.outcome()), "execution ", record.id(),
                " failed by being preempted or handed back");
  int preemptions = 0;
  for (const v1::Attempt& attempt : record.attempts()) {
    const v1::FailureKind failure = attempt.outcome().failure();
    if (!attempt.preemption().empty()) ++preemptions;
    world_.Expect(failure != v1::FAILURE_KIND_PREEMPTED || !attempt.preemption().empty(),
                  "attempt ", attempt.id(), " ended as preempted with no order to stop");
    world_.Expect(
        attempt.preemption().empty() || record.stopping() || failure != v1::FAILURE_KIND_AGENT_LOST,
        "attempt ", attempt.id(), " was preempted, and yet cost a retry");
    if (failure != v1::FAILURE_KIND_HANDED_BACK || IsUnstarted(attempt) ||
        !handed_back_.insert(attempt.id()).second) {
      continue;
    }
    world_.Expect(noticed_.contains(attempt.agent()), "attempt ", attempt.id(),
                  " is handed back by a machine that had no notice");
    // A job that joins later in the same batch can make the execution unrepeatable.
    world_.Expect(record.terms().repeatable() || !record.terms().why_not_repeatable().empty(),
                  "attempt ", attempt.id(), " is handed back, but is not repeatable");
  }
  world_.Expect(preemptions == record.preemptions() && preemptions <= server::kMostPreemptions,
                "execution ", record.id(), " is preempted too often, or has lost count");
}

// The commit that stores a machine's notice must also take back what the machine was running.
void Preemptions::CheckDeparture(const server::records::AgentRecord& agent,
                                 server::Database& database) {
  const absl::StatusOr<server::StoredState> live = server::LoadLiveState(database);
  BUILDML_CHECK(live.ok());
  const auto stored =
      std::ranges::find(live->agents, agent.name(), &server::records::AgentRecord::name);
  // A later event of the same batch may have withdrawn the notice.
  if (stored == live->agents.end() || stored->host().going_away().empty()) return;
  for (const server::ChangedExecution& execution : live->executions) {
    const server::records::ExecutionRecord& record = execution.record;
    if (record.attempts().empty() || !record.terms().repeatable() || record.stopping()) continue;
    const v1::Attempt& latest = *record.attempts().rbegin();
    world_.Expect(latest.agent() != agent.name() || latest.phase() >= v1::ATTEMPT_PHASE_UPLOADING,
                  "attempt ", latest.id(), " is left on a machine that is going away");
  }
}

}  // namespace buildml::faults
