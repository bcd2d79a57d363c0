// The part of Executions that keeps the table of them, and gives out its changes.

#include "server/scheduler/executions.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "server/scheduler/history.h"

namespace buildml::server {
namespace {

v1::Outcome Cancelled() { return Failure(v1::FAILURE_KIND_CANCELLED, "cancelled"); }

std::shared_ptr<const records::ExecutionPlan> WithoutParts(const records::ExecutionPlan& plan) {
  auto lean = std::make_shared<records::ExecutionPlan>(plan);
  // Swaps the parts with an empty list, since clearing them would not free their memory.
  google::protobuf::RepeatedPtrField<v1::KeyPart>().Swap(lean->mutable_parts());
  return lean;
}

void FileByKey(std::multimap<absl::string_view, Execution*>& by_key, Execution& execution) {
  const std::string& key = execution.plan->key();
  if (!key.empty() && !execution.record.stopping()) by_key.emplace(key, &execution);
}

}  // namespace

Executions::Executions(const SchedulerSettings& settings, Fleet& fleet, IdMaker new_attempt_id,
                       Observer observer)
    : settings_(settings),
      fleet_(fleet),
      new_attempt_id_(std::move(new_attempt_id)),
      observer_(std::move(observer)),
      queue_(settings, fleet, usage_, quotas_),
      helpers_(fleet, {.new_attempt_id = [this] { return new_attempt_id_(); },
                       .make_order = std::bind_front(&Executions::OrderFor, this),
                       .changed = std::bind_front(&Executions::Touch, this)}) {}

Execution* Executions::Find(ExecutionId id) {
  const auto found = executions_.find(id);
  return found == executions_.end() ? nullptr : &found->second;
}

const Execution* Executions::FindAttempt(const std::string& attempt_id) const {
  const auto found = by_attempt_.find(attempt_id);
  return found == by_attempt_.end() ? nullptr : found->second;
}

Execution* Executions::FindShared(const records::ExecutionPlan& plan) {
  for (auto [next, end] = by_key_.equal_range(plan.key()); next != end; ++next) {
    if (next->second->Serves(plan.spec())) return next->second;
  }
  return nullptr;
}

std::string Executions::WaitReason(const Execution& execution) {
  const std::string& problem = execution.need_queue->problem;
  std::string reason = problem.empty() ? "waiting for a host with room" : problem;
  if (problem.empty() && Quotas::IsLimited(execution)) reason += ", or for its quota";
  if (!execution.record.attempts().empty()) {
    const v1::Attempt& last = execution.latest();
    absl::StrAppend(&reason, "; attempt ", last.number(), " on ", HostNameOf(last),
                    " ended with: ", last.outcome().message());
  }
  return reason;
}

Execution& Executions::Insert(std::shared_ptr<const records::ExecutionPlan> plan,
                              records::ExecutionRecord record) {
  Execution& execution = executions_[ExecutionId{record.id()}];
  execution.plan = std::move(plan);
  execution.record = std::move(record);
  execution.payers = quotas_.Open(execution.spec().repository(), execution.spec().scope(),
                                  execution.record.quota_token());
  FileByKey(by_key_, execution);
  return execution;
}

void Executions::Restore(std::shared_ptr<const records::ExecutionPlan> plan,
                         records::ExecutionRecord record, absl::Time now) {
  Execution& execution = Insert(std::move(plan), std::move(record));
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    if (execution.MayComeBack(attempt)) lost_on_.emplace(attempt.agent(), execution.id());
  }
  if (!execution.placed()) {
    AddToQueue(execution, now).restored = true;
    return;
  }
  Agent* const agent = fleet_.Find(execution.latest().agent());
  BUILDML_CHECK(agent != nullptr);
  Occupy(execution, *agent);
  if (const int64_t claimant = execution.record.preempted_for(); claimant != 0) {
    claims_[ExecutionId{claimant}] = HostNameOf(execution.latest());
  }
}

Execution& Executions::Create(std::shared_ptr<const records::ExecutionPlan> plan,
                              records::ExecutionRecord record, absl::Time now) {
  const ExecutionId id{++last_id_};
  record.set_id(Raw(id));
  *record.mutable_queue_time() = ToProto(now);
  ForgetStaleLimits(*plan, *record.mutable_profile());
  Execution& execution = Insert(std::move(plan), std::move(record));
  Enqueue(execution, now);
  created_.insert(id);
  changed_.insert(id);
  return execution;
}

void Executions::Stop(Execution& execution, absl::Time now) {
  if (execution.ended() || execution.record.stopping()) return;
  if (execution.queued()) {
    queue_.Remove(execution);
    return End(execution, Cancelled(), "", now);
  }
  execution.record.set_stopping(true);
  helpers_.Dismiss(execution, now);
  Unshare(execution);
  changed_.insert(execution.id());
  const Agent& agent = *fleet_.Find(execution.latest().agent());
  fleet_.OrdersFor(agent).add_stop(execution.latest().id());
  // If the agent is offline, ends the attempt now. The agent is told to stop it when it comes back,
  // and the allocation stays until then.
  if (!agent.online && !execution.has_pod()) EndAttempt(execution, Cancelled(), now);
}

void Executions::TakeChanges(Changes& changes) {
  for (const ExecutionId id : std::exchange(changed_, {})) {
    Execution& execution = executions_.at(id);
    const bool is_new = created_.erase(id) != 0;
    const bool is_whole = execution.packed == nullptr;
    changes.executions.push_back(
        {execution.plan, execution.record, is_new, std::exchange(execution.packed, nullptr)});
    if (execution.ended()) {
      Unshare(execution);
      new_phases_.erase(id);
      for (const v1::Attempt& attempt : execution.record.attempts()) {
        lost_on_.erase({attempt.agent(), id});
      }
      quotas_.Close(execution.payers);
      executions_.erase(id);
    } else if (is_new && is_whole) {
      // Replaces the plan with a copy that lacks the key's parts, which take half of its memory and
      // are not needed once stored. A plan with no parts is copied too, as cleared parts still hold
      // memory.
      Unshare(execution);
      execution.plan = WithoutParts(*execution.plan);
      FileByKey(by_key_, execution);
    }
  }
  if (new_phases_.empty()) phases_due_ = absl::InfiniteFuture();
  changes.ended_attempts = std::exchange(ended_attempts_, {});
  helpers_.TakeChanges(changes);
}

void Executions::End(Execution& execution, v1::Outcome outcome, const std::string& attempt_id,
                     absl::Time now) {
  BUILDML_CHECK(!execution.ended() && !execution.placed());
  if (!Succeeded(outcome)) Unshare(execution);
  *execution.record.mutable_outcome() = std::move(outcome);
  execution.record.set_final_attempt_id(attempt_id);
  *execution.record.mutable_end_time() = ToProto(now);
  Touch(execution);
}

void Executions::Unshare(const Execution& execution) {
  if (execution.plan->key().empty()) return;
  const auto [first, last] = by_key_.equal_range(execution.plan->key());
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second == &execution; });
  if (found != last) by_key_.erase(found);
}

void Executions::Touch(const Execution& execution) {
  changed_.insert(execution.id());
  observer_(execution.id());
}

}  // namespace buildml::server
