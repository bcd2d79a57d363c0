#include "tests/faults/referee.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "common/api/terms.h"
#include "server/scheduler/pools.h"
#include "server/storage/db/database.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/state.h"
#include "tests/faults/flow.h"

namespace buildml::faults {

void Referee::OnAcknowledged(const std::string& key, server::RunId run) {
  world_.Note("submission ", key, " is acknowledged as run ", Raw(run));
  const server::RunId first = ledger_.acknowledged.try_emplace(key, run).first->second;
  world_.Expect(first == run, "submission ", key, " became two runs");
}

void Referee::OnCommitted(const server::Changes& changes, server::Database& database) {
  for (const server::ChangedExecution& change : changes.executions) {
    CheckHelpers(change);
    CheckResult(change);
  }
  for (const v1::Attempt& attempt : changes.ended_attempts) {
    world_.Note("committed: attempt ", attempt.id(), " ended ", attempt.outcome().message());
    if (attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST) CheckLoss(attempt, changes);
    if (!Preemptions::IsUnstarted(attempt)) continue;
    unstarted_.insert(attempt.id());
    world_.Expect(restored_ || !launched_.contains(attempt.id()), "attempt ", attempt.id(),
                  " had run, and was taken back as unstarted");
  }
  for (const std::vector<server::JobOrder>& orders : changes.publish) {
    CheckPublishing(orders, database);
  }
  preemptions_.OnCommitted(changes, database);
  CheckFlow(world_, changes, database);
}

void Referee::CheckResult(const server::ChangedExecution& change) {
  const server::records::ExecutionRecord& record = change.record;
  world_.Expect(!ledger_.ended_executions.contains(record.id()), "execution ", record.id(),
                " changed after it had its result");
  world_.Expect(change.plan->parts().empty() != change.is_new, "execution ", record.id(),
                " is stored without its parts, or they stay in memory");
  if (!record.has_outcome()) return;
  ledger_.ended_executions.insert(record.id());
  if (!Succeeded(record.outcome())) return;
  const auto& values = record.outcome().values();
  world_.Expect(succeeded_.contains(record.final_attempt_id()) && values.contains("attempt") &&
                    values.at("attempt") == record.final_attempt_id() &&
                    !helpers_.contains(record.final_attempt_id()) &&
                    values.at("script") == change.plan->spec().script(),
                "execution ", record.id(), " has a result that is not its own");
}

void Referee::CheckHelpers(const server::ChangedExecution& change) {
  for (const v1::Attempt& attempt : change.record.attempts()) {
    const bool is_wanted = !attempt.has_outcome() && !change.record.stopping();
    std::set<std::string> hosts = {attempt.agent()};
    for (const v1::Attempt& helper : attempt.helpers()) {
      helpers_.insert(helper.id());
      if (helper.has_outcome()) continue;
      world_.Expect(is_wanted, "helper ", helper.id(), " outlives the attempt that it helps");
      world_.Expect(hosts.insert(helper.agent()).second &&
                        std::ssize(hosts) <= change.plan->spec().compile().hosts(),
                    "helper ", helper.id(), " is one too many");
    }
  }
}

void Referee::CheckLoss(const v1::Attempt& attempt, const server::Changes& changes) {
  const std::string& agent = attempt.agent();
  if (restored_ || excused_.contains(agent) || twinned_.contains(agent)) return;
  const bool was_unwanted = absl::c_any_of(changes.executions, [&](const auto& change) {
    return change.record.stopping() && change.record.final_attempt_id() == attempt.id();
  });
  if (was_unwanted && !launched_.contains(attempt.id())) return;
  const absl::Duration away = world_.now() - std::max(awake_since_, detached_[agent]);
  world_.Expect(away >= lease_, "attempt ", attempt.id(),
                " was given up within its lease: ", attempt.outcome().message());
}

void Referee::CheckPublishing(const std::vector<server::JobOrder>& orders,
                              server::Database& database) {
  const absl::StatusOr<server::Run> run = server::LoadRun(database, orders.front().job.run);
  BUILDML_CHECK(run.ok());
  // A later event of the same batch may have withdrawn the order.
  if (!run->job(orders.front().job.index).releasing()) return;
  for (const int index : run->ReleaseGroupOf(orders.front().job.index)) {
    const auto succeeded = [&run](int job) { return run->state(job) == v1::JOB_STATE_SUCCEEDED; };
    const bool ordered =
        absl::c_any_of(orders, [index](const auto& order) { return order.job.index == index; });
    world_.Expect(ordered ? absl::c_all_of(run->job(index).needs(), succeeded) : succeeded(index),
                  "run ", Raw(run->id()), " publishes a part of its group, or what failed");
  }
}

void Referee::OnAttachment(const std::string& agent, bool attached) {
  world_.Note(agent, attached ? " is attached" : " is detached");
  detached_[agent] = attached ? absl::InfiniteFuture() : world_.now();
}

void Referee::OnRestored() {
  ledger_ = copied_;
  restored_ = true;
  preemptions_.OnRestored();
}

void Referee::OnTakenOver() {
  unstarted_.clear();
  ledger_.ended_executions = copied_.ended_executions;
  preemptions_.OnRestored();
}

void Referee::OnPodOrdered(const v1::Assignment& assignment, bool is_within_quota) {
  const std::string& id = assignment.attempt_id();
  world_.Expect(!assignment.helper() && !server::IsForkScope(assignment.spec().scope()), "attempt ",
                id, " is a helper or a fork's, and is in the cluster");
  world_.Expect(is_within_quota || restored_, "the Pod of ", id, " is over the namespace's quota");
}

void Referee::OnLaunched(const std::string& agent, const std::string& attempt_id) {
  world_.Expect(restored_ || !unstarted_.contains(attempt_id), "attempt ", attempt_id,
                " runs after it was taken back");
  world_.Expect(launched_.insert(attempt_id).second || restored_ || twinned_.contains(agent),
                "attempt ", attempt_id, " was run twice");
}

void Referee::OnAccepted(const std::string& agent, const v1::Host& host,
                         const v1::Assignment& assignment,
                         const std::vector<const v1::Grant*>& in_use) {
  const std::string& id = assignment.attempt_id();
  world_.Expect(
      server::IsForkScope(assignment.spec().scope()) == (host.pool() == server::kForkPool),
      "attempt ", id, " is in the wrong pool");
  world_.Expect(assignment.helper() == helpers_.contains(id), "attempt ", id,
                " and its record differ on whether it is a helper");
  world_.Expect(
      !assignment.helper() || (assignment.spec().secrets().empty() &&
                               assignment.grant().device_ids().empty() && !host.ephemeral()),
      "helper ", id, " has a secret, a device or an ephemeral agent");
  int64_t millicpus = 0;
  int64_t memory = 0;
  std::set<std::string> devices;
  for (const v1::Grant* grant : in_use) {
    millicpus += grant->millicpus();
    memory += grant->memory_bytes();
    for (const std::string& device : grant->device_ids()) {
      world_.Expect(devices.insert(device).second, device, " of ", agent, " was given out twice");
    }
  }
  world_.Expect(millicpus <= host.millicpus() && memory <= host.memory_bytes(),
                "CPUs or memory of ", agent, " were given out twice");
}

void Referee::CheckEnd(server::Database& database) {
  for (const auto& [key, id] : ledger_.acknowledged) {
    const absl::StatusOr<server::Run> run = server::LoadRun(database, id);
    world_.Expect(run.ok() && run->run().commit() == key, "run ", Raw(id),
                  " was acknowledged and is lost");
    for (int index = 0; run.ok() && index < run->size(); ++index) {
      const v1::Job& job = run->job(index).job();
      world_.Expect(HasEnded(job.state()) && job.failure() != v1::FAILURE_KIND_QUEUE_DEADLINE,
                    job.name(), " of run ", Raw(id), " never ended: ", job.reason());
    }
  }
  const absl::StatusOr<server::StoredState> live = server::LoadLiveState(database);
  BUILDML_CHECK(live.ok());
  world_.Expect(live->runs.empty() && live->executions.empty(), "a run or a build never ended");
}

}  // namespace buildml::faults
