#include "server/scheduler/runs.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/approvals.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "common/pipeline/selector.h"
#include "server/scheduler/new_execution.h"
#include "server/scheduler/pod_waits.h"
#include "server/scheduler/pools.h"
#include "server/scheduler/wheel_growth.h"

namespace buildml::server {
namespace {

std::string RunningReason(const v1::Attempt& attempt, const std::string& cancel_reason) {
  if (!cancel_reason.empty()) return absl::StrCat("stopping: ", cancel_reason);
  if (!attempt.preemption().empty()) return absl::StrCat("stopping: ", attempt.preemption());
  if (!attempt.has_hold_end_time()) return DescribePodWait(attempt);
  return absl::FormatTime("held for a shell until %Y-%m-%d %H:%M:%S UTC",
                          FromProto(attempt.hold_end_time()), absl::UTCTimeZone());
}

// Whether a failure of the job would let the jobs after it pass an approval that it has not got.
bool FailureSkipsApproval(const records::JobRecord& record) {
  const v1::Job& job = record.job();
  return job.allow_failure() && (record.gate() || !record.approval_subject().empty()) &&
         job.approval().state() != v1::APPROVAL_STATE_APPROVED && job.execution_id() == 0 &&
         !record.has_release();
}

// Whether `other` is another job of the call that `failed` is in, and is there to deal with
// failures. The call's `fail_fast` leaves such a job to its `if`.
bool HandlesFailureOf(const records::JobRecord& other, const records::JobRecord& failed) {
  if (!other.checks_status() ||
      pipeline::PlainName(other.job().name()) == pipeline::PlainName(failed.job().name())) {
    return false;
  }
  return other.job().state() == v1::JOB_STATE_WAITING ||
         (other.outlives_cancel() && !failed.outlives_cancel());
}

}  // namespace

std::shared_ptr<const records::ExecutionPlan> WithoutBuildCache(
    std::shared_ptr<const records::ExecutionPlan> plan) {
  if (!plan->spec().has_bake() && !plan->spec().has_compile()) return plan;
  auto copy = std::make_shared<records::ExecutionPlan>(*plan);
  v1::JobSpec& spec = *copy->mutable_spec();
  if (spec.has_bake()) spec.mutable_bake()->set_no_cache(true);
  if (spec.has_compile()) spec.mutable_compile()->set_no_cache(true);
  return copy;
}

const Run* Runs::Find(RunId id) const {
  const auto found = runs_.find(id);
  return found == runs_.end() ? nullptr : &found->second;
}

bool Runs::IsWanted(const JobOrder& order) const {
  const auto request_id = request_ids_.find(order.job);
  return request_id != request_ids_.end() && request_id->second == order.request_id;
}

void Runs::Restore(Run run) {
  const Run& added = Add(std::move(run));
  for (int index = 0; index < added.size(); ++index) {
    const v1::Job& job = added.job(index).job();
    if (HasEnded(job.state()) || job.state() == v1::JOB_STATE_WAITING) continue;
    if (RestoreTurn(added, index)) continue;
    if (added.job(index).releasing() || added.WaitsForGroup(index)) continue;
    if (AwaitsApproval(job)) {
      WatchApprovalDeadline({added.id(), index}, job.approval());
    } else if (job.execution_id() == 0) {
      Order({added.id(), index}, prepare_);
    } else {
      subscribers_[ExecutionId{job.execution_id()}].insert({added.id(), index});
    }
  }
  RestoreReleases(added);
  RestoreLargeChanges(Open(added.id()));
}

void Runs::Submit(Run run, absl::Time now) {
  Run& added = Add(std::move(run));
  added.EditAll();
  Admit(added, added.record().cancel_in_progress(), now);
}

void Runs::OnPrepared(const Prepared& prepared, absl::Time now) {
  if (!TakePending(prepared.order)) return;
  const JobRef job = prepared.order.job;
  if (AwaitsCancel(job) || WaitForApproval(job, prepared.answer, now)) return;
  Run& run = Open(job.run);
  if (!run.job(job.index).job().has_queue_time()) {
    *run.EditJob(job.index).mutable_job()->mutable_queue_time() = ToProto(now);
  }
  BUILDML_CHECK(run.job(job.index).release_group().empty() ||
                !std::holds_alternative<Prepared::Work>(prepared.answer));
  if (const auto* awaits = std::get_if<Prepared::AwaitsAgent>(&prepared.answer)) {
    if (const std::string refusal = fleet_.WhyRefused(awaits->need); !refusal.empty()) {
      awaiting_.erase(job);
      return Fail(job, Failure(v1::FAILURE_KIND_SETUP, refusal), now);
    }
    GiveUpTurn(run, job.index);
    awaiting_.try_emplace(job, Awaiting{awaits->need, now + settings_.queue_deadline});
    return Await(job, fleet_.WhyNoHost(awaits->need), now);
  }
  awaiting_.erase(job);
  if (const auto* work = std::get_if<Prepared::Work>(&prepared.answer)) {
    if (TakeTurnToBuild(run, job.index, *work)) Begin(job, *work, now);
    SupersedeInGroup(job, now);
  } else if (const auto* only = std::get_if<Prepared::ReleaseOnly>(&prepared.answer)) {
    // The jobs of a release group take their turns together, once all are ready.
    if (!run.job(job.index).release_group().empty() || TakeTurns(run, {job.index})) {
      *run.EditJob(job.index).mutable_release() = only->release;
      Succeed(job, now);
    }
    if (run.job(job.index).release_group().empty()) SupersedeInGroup(job, now);
  } else if (const auto* grown = std::get_if<Prepared::Grown>(&prepared.answer)) {
    Grow(job, *grown, now);
  } else if (std::holds_alternative<Prepared::Gate>(prepared.answer)) {
    Succeed(job, now);
  } else if (const auto* awaited = std::get_if<Prepared::AwaitsFiles>(&prepared.answer)) {
    WaitForFiles(prepared.order, *awaited, now);
  } else if (const auto* found = std::get_if<Prepared::FoundFiles>(&prepared.answer)) {
    *run.EditJob(job.index).mutable_job()->mutable_outputs() = found->files;
    Succeed(job, now);
  } else if (const auto* refused = std::get_if<Prepared::Refused>(&prepared.answer)) {
    Fail(job, Failure(v1::FAILURE_KIND_SETUP, refused->message), now);
  } else {
    const std::string& reason = std::get<Prepared::Skipped>(prepared.answer).reason;
    if (reason.empty()) return run.SkipByIf(job.index, now);
    run.EndJob(job.index, v1::JOB_STATE_SKIPPED, reason, now);
  }
}

void Runs::OnReleased(const Released& released, absl::Time now) {
  if (!TakePending(released.order)) return;
  const JobRef job = released.order.job;
  Run& run = Open(job.run);
  v1::Job& shown = *run.EditJob(job.index).mutable_job();
  shown.mutable_images()->insert(released.images.begin(), released.images.end());
  shown.mutable_tags()->Assign(released.tags.begin(), released.tags.end());
  shown.mutable_publications()->Assign(released.publications.begin(), released.publications.end());
  if (released.left_out.count() > 0) *shown.mutable_left_out() = released.left_out;
  if (!Succeeded(released.outcome)) return Fail(job, released.outcome, now);
  run.EndJob(job.index, v1::JOB_STATE_SUCCEEDED, "", now);
}

void Runs::OnStepWaiting(const JobOrder& order, const std::string& reason) {
  if (!IsWanted(order)) return;
  Run& run = runs_.at(order.job.run);
  const records::JobRecord& record = run.job(order.job.index);
  const std::string shown = reason.empty() && record.releasing() ? ReleaseReason(record) : reason;
  if (record.job().reason() == shown) return;
  changed_.insert(run.id());
  run.EditJob(order.job.index).mutable_job()->set_reason(shown);
}

void Runs::Cancel(RunId id, const std::vector<int>& jobs, const std::string& reason,
                  absl::Time now) {
  if (!runs_.contains(id)) return;
  for (const int index : runs_.at(id).WithCells(jobs)) CancelJob({id, index}, reason, now);
  if (!jobs.empty()) return;
  Run& run = Open(id);
  const bool is_second = !run.record().cancel_reason().empty();
  CancelAll(run, reason, false, now);
  if (!is_second || HasEnded(run.run().state())) return;
  run.Edit().mutable_run()->clear_reason();
  for (int rank = run.size() - 1; rank >= 0; --rank)
    CancelJob({id, run.order()[rank]}, reason, now);
}

absl::Status Runs::Retry(Run stored, std::vector<int> jobs, const std::set<int>& expired,
                         absl::Time now) {
  const RunId id = stored.id();
  const bool is_here = runs_.contains(id);
  Run& run = is_here ? Open(id) : stored;
  const bool had_ended = HasEnded(run.run().state());
  if (!had_ended && !run.record().cancel_reason().empty()) {
    return absl::FailedPreconditionError("the run is being cancelled; wait for it to end");
  }
  for (const int index : jobs) {
    // The job was named before this event, and another may have replaced it since.
    if (run.job(index).job().replaced()) {
      return absl::FailedPreconditionError("the run's jobs have just changed; try again");
    }
    if (HasEnded(run.state(index))) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(run.job(index).job().name(), " has not ended; wait for it or cancel it"));
  }
  if (jobs.empty()) {
    for (int index = 0; index < run.size(); ++index) {
      const v1::JobState state = run.state(index);
      if (state == v1::JOB_STATE_FAILED || state == v1::JOB_STATE_CANCELLED) jobs.push_back(index);
    }
  }
  if (jobs.empty()) {
    return absl::FailedPreconditionError(
        "no job of the run failed or was cancelled; name a job to build it again");
  }
  RETURN_IF_ERROR(CheckQuotasOfRetry(run, jobs, expired));
  RETURN_IF_ERROR(run.Reset(jobs, expired));
  if (had_ended) {
    Run again = std::move(run);
    runs_.erase(id);
    // A retried run counts as older than the others of its concurrency group, so it waits for them
    // and never supersedes them.
    Admit(Add(std::move(again)), false, now);
  } else if (run.run().state() == v1::RUN_STATE_RUNNING) {
    run.Start(now);
  }
  return absl::OkStatus();
}

void Runs::Settle(absl::Time now) {
  while (!changed_executions_.empty() || !unreviewed_.empty() || turns_.HasChangedLines()) {
    for (const ExecutionId id : std::exchange(changed_executions_, {})) {
      const auto found = subscribers_.find(id);
      if (found == subscribers_.end()) continue;
      const Execution& execution = *executions_.Find(id);
      const std::set<JobRef> jobs = found->second;
      if (execution.ended()) subscribers_.erase(found);
      for (const JobRef job : jobs) Follow(job, execution, now);
    }
    for (const RunId id : std::exchange(unreviewed_, {})) Review(runs_.at(id), now);
    // A line is reviewed last, when the jobs that have ended have all left it.
    if (changed_executions_.empty() && unreviewed_.empty() && turns_.HasChangedLines()) {
      ReviewLine(turns_.TakeChangedLine(), now);
    }
  }
}

void Runs::TakeChanges(Changes& changes) {
  for (const RunId id : std::exchange(changed_, {})) {
    Run& run = runs_.at(id);
    run.TakeChanges(changes);
    if (run.HasUnstoredJobs()) with_unstored_jobs_.insert(id);
    if (HasEnded(run.run().state())) runs_.erase(id);
  }
  changes.prepare = std::exchange(prepare_, {});
  changes.release = std::exchange(release_, {});
  changes.publish = std::exchange(publish_, {});
  changes.hits = std::exchange(hits_, {});
}

Runs::GroupKey Runs::GroupOf(const v1::Run& run) {
  return {run.repository(), run.pipeline(), run.scope(), run.concurrency_group()};
}

// Returns a run for changing, and marks it as changed.
Run& Runs::Open(RunId id) {
  changed_.insert(id);
  unreviewed_.insert(id);
  return runs_.at(id);
}

Run& Runs::Add(Run run) {
  const RunId id = run.id();
  if (!run.run().concurrency_group().empty()) {
    Group& group = groups_[GroupOf(run)];
    group.members.insert(id);
    group.settled = false;
  }
  BUILDML_CHECK(runs_.emplace(id, std::move(run)).second);
  return Open(id);
}

void Runs::Admit(Run& run, bool may_supersede, absl::Time now) {
  if (run.run().concurrency_group().empty()) return run.Start(now);
  if (!may_supersede) return run.Edit().mutable_run()->set_state(v1::RUN_STATE_WAITING);
  for (const RunId id : groups_.at(GroupOf(run)).members) {
    if (id == run.id()) continue;
    Run& older = Open(id);
    older.Edit().set_superseded_by(Raw(run.id()));
    CancelAll(older, absl::StrCat("superseded by run ", Raw(run.id())), true, now);
  }
  run.Start(now);
}

void Runs::Review(Run& run, absl::Time now) {
  do {
    run.DecideDueJobs(now);
    ReviewReleaseGroups(run, now);
  } while (run.HasDueJobs());
  for (const int index : run.TakeEndedTurns()) turns_.Leave(run, index);
  for (const int index : run.TakeReady()) {
    if (run.state(index) == v1::JOB_STATE_PREPARING) Order({run.id(), index}, prepare_);
  }
  if (!run.run().concurrency_group().empty()) ReviewGroup(run, now);
  ChargeRun(run);
}

void Runs::ReviewGroup(Run& run, absl::Time now) {
  const auto group = groups_.find(GroupOf(run));
  if (group == groups_.end()) return;
  if (group->second.settled && !HasEnded(run.run().state())) return;
  group->second.settled = false;
  std::set<RunId>& members = group->second.members;
  std::erase_if(members, [this](RunId id) { return HasEnded(runs_.at(id).run().state()); });
  if (members.empty()) return static_cast<void>(groups_.erase(group));

  const auto running = absl::c_find_if(
      members, [this](RunId id) { return runs_.at(id).run().state() == v1::RUN_STATE_RUNNING; });
  if (running == members.end()) return Open(*members.begin()).Start(now);
  group->second.settled = true;
  const std::string behind = absl::StrCat("waiting for run ", Raw(*running), " of its group");
  for (const RunId id : members) {
    const Run& member = runs_.at(id);
    if (member.run().state() == v1::RUN_STATE_WAITING && member.run().reason() != behind) {
      Open(id).Edit().mutable_run()->set_reason(behind);
    }
    if (member.record().superseded_by() == 0) continue;
    group->second.settled = false;
    // A superseded run's builds are kept going so that the newer run can share them. They are
    // cancelled once the newer run has no job being prepared or released, as it has then joined
    // every one that it can.
    const Run* const newer = Find(RunId{member.record().superseded_by()});
    if (newer != nullptr &&
        (newer->preparing() > 0 || newer->HasDueJobs() || HasOrdersOut(newer->id())))
      continue;
    Open(id).Edit().clear_superseded_by();
    CancelAll(Open(id), member.record().cancel_reason(), false, now);
  }
}

void Runs::Order(JobRef job, std::vector<JobOrder>& orders) {
  request_ids_[job] = ++last_request_id_;
  const bool bypasses_cache = !runs_.at(job.run).job(job.index).bypass_cache().empty();
  orders.push_back({job, last_request_id_, bypasses_cache});
}

bool Runs::HasOrdersOut(RunId id) const {
  const auto first = request_ids_.lower_bound({id, 0});
  return first != request_ids_.end() && first->first.run == id;
}

bool Runs::TakePending(const JobOrder& order) {
  return IsWanted(order) && request_ids_.erase(order.job) != 0;
}

void Runs::Begin(JobRef job, const Prepared::Work& work, absl::Time now) {
  Run& run = Open(job.run);
  records::JobRecord& record = run.EditJob(job.index);
  const std::string& key = work.plan->key();
  record.mutable_job()->set_key(key);
  if (work.release) *record.mutable_release() = *work.release;
  record.clear_growth_limit();
  if (work.growth_limit) *record.mutable_growth_limit() = *work.growth_limit;
  const bool may_reuse = !key.empty() && record.bypass_cache().empty();
  if (may_reuse && work.result) {
    record.mutable_job()->set_cached(true);
    record.mutable_job()->set_execution_id(Raw(*work.result));
    hits_.push_back(*work.result);
    return TakeBuild(job, work.result_outputs, now);
  }
  record.set_miss_reason(key.empty() || may_reuse ? work.miss_reason : record.bypass_cache());

  records::ExecutionRecord fresh = NewExecutionRecord(run, job.index, work, settings_, now);
  Execution* execution = may_reuse ? executions_.FindShared(*work.plan) : nullptr;
  if (execution != nullptr) {
    record.mutable_job()->set_shared(true);
    executions_.Join(*execution, work.plan->spec().scope(), fresh, now);
    if (execution->record.quota_token() != run.record().quota_token() &&
        !IsForkScope(run.run().scope())) {
      executions_.DropToken(*execution, now);
    }
  } else {
    const std::string refusal =
        fleet_.clusters().empty() ? "" : fleet_.WhyRefused(HostRequirements::Of(work.plan->spec()));
    if (!refusal.empty()) return Fail(job, Failure(v1::FAILURE_KIND_SETUP, refusal), now);
    fresh.set_quota_token(run.record().quota_token());
    // A plan that has been packed can no longer be changed, and was made for its order.
    const bool is_final = record.bypass_cache().empty() || work.packed != nullptr;
    execution = &executions_.Create(is_final ? work.plan : WithoutBuildCache(work.plan),
                                    std::move(fresh), now);
    execution->packed = work.packed;
  }
  record.mutable_job()->set_execution_id(execution->record.id());
  if (!execution->ended()) subscribers_[execution->id()].insert(job);
  Follow(job, *execution, now);
}

// Updates a job's state from its execution's.
void Runs::Follow(JobRef job, const Execution& execution, absl::Time now) {
  Run& run = Open(job.run);
  if (HasEnded(run.state(job.index))) return;
  const std::string cancel_reason = run.job(job.index).cancel_reason();
  if (execution.queued()) {
    const std::string reason = Executions::WaitReason(execution);
    const v1::Job& shown = run.job(job.index).job();
    if (shown.state() == v1::JOB_STATE_QUEUED && shown.reason() == reason) return;
    return run.SetState(job.index, v1::JOB_STATE_QUEUED, reason);
  }
  if (execution.placed()) {
    if (!run.job(job.index).job().has_start_time()) {
      *run.EditJob(job.index).mutable_job()->mutable_start_time() = ToProto(now);
    }
    return run.SetState(job.index, v1::JOB_STATE_RUNNING,
                        RunningReason(execution.latest(), cancel_reason));
  }
  const v1::Outcome& outcome = execution.record.outcome();
  // If the build succeeded just as its job was cancelled, the result is kept, but a job with a
  // release ends as cancelled so that it moves no tag.
  const bool is_withheld = !cancel_reason.empty() && run.job(job.index).has_release();
  if (Succeeded(outcome) && !is_withheld) return TakeBuild(job, outcome.outputs(), now);
  if (cancel_reason.empty()) return Fail(job, outcome, now);
  run.EndJob(job.index, v1::JOB_STATE_CANCELLED, cancel_reason, now);
}

// Handles a job whose build succeeded or was cached, and made `outputs`.
void Runs::TakeBuild(JobRef job, const google::protobuf::RepeatedPtrField<v1::File>& outputs,
                     absl::Time now) {
  const records::JobRecord& record = runs_.at(job.run).job(job.index);
  const std::optional<v1::Outcome> failure =
      record.has_growth_limit() ? JudgeGrowth(record.growth_limit(), outputs, job.run)
                                : std::nullopt;
  if (failure) return Fail(job, *failure, now);
  Succeed(job, now);
}

// Handles a job whose build succeeded, was cached or was not needed. The job ends now, or, if it
// has a release, once the server has carried that out.
void Runs::Succeed(JobRef job, absl::Time now) {
  Run& run = Open(job.run);
  const records::JobRecord& record = run.job(job.index);
  if (!record.has_release()) return run.EndJob(job.index, v1::JOB_STATE_SUCCEEDED, "", now);
  if (!record.release_group().empty()) return run.WaitForGroup(job.index);
  StartReleases(run, {job.index}, now);
}

void Runs::Fail(JobRef job, const v1::Outcome& outcome, absl::Time now) {
  Run& run = Open(job.run);
  const records::JobRecord& record = run.job(job.index);
  run.EditJob(job.index).mutable_job()->set_failure(
      FailureSkipsApproval(record) ? v1::FAILURE_KIND_REJECTED : outcome.failure());
  run.EndJob(job.index, v1::JOB_STATE_FAILED, outcome.message(), now);
  if (!record.fail_fast() || record.job().allow_failure()) return;
  const std::string reason = absl::StrCat(record.job().name(), " failed, and fail_fast is set");
  for (int index = 0; index < run.size(); ++index) {
    if (run.job(index).group() != record.group() || HandlesFailureOf(run.job(index), record)) {
      continue;
    }
    CancelJob({job.run, index}, reason, now);
  }
}

void Runs::CancelJob(JobRef job, const std::string& reason, absl::Time now) {
  Run& run = Open(job.run);
  if (HasEnded(run.state(job.index)) || !run.job(job.index).cancel_reason().empty()) return;
  request_ids_.erase(job);
  awaiting_.erase(job);
  ForgetFileWait(job);
  if (run.job(job.index).releasing()) return CancelRelease(job, reason, now);
  const ExecutionId id{run.job(job.index).job().execution_id()};
  if (const auto found = subscribers_.find(id); found != subscribers_.end()) {
    if (found->second.size() == 1) {
      // This is the execution's last job, so stops the execution. The job ends only when that has,
      // so that nothing of it is left running by then.
      run.EditJob(job.index).set_cancel_reason(reason);
      executions_.Stop(*executions_.Find(id), now);
      return OnExecutionChanged(id);
    }
    found->second.erase(job);
  }
  run.EndJob(job.index, v1::JOB_STATE_CANCELLED, reason, now);
}

void Runs::CancelAll(Run& run, const std::string& reason, bool keep_builds, absl::Time now) {
  if (HasEnded(run.run().state())) return;
  if (run.record().cancel_reason().empty()) run.Edit().set_cancel_reason(reason);
  // A run that never started has nothing to report on or to clean up.
  const bool has_started = run.run().state() == v1::RUN_STATE_RUNNING;
  bool spares = false;
  std::vector<int> unhurried;
  // Cancels the last job first, so that each job ends as cancelled, not as skipped because a job
  // that it needs was cancelled.
  for (int rank = run.size() - 1; rank >= 0; --rank) {
    const int index = run.order()[rank];
    if (has_started && run.job(index).outlives_cancel()) {
      spares |= !HasEnded(run.state(index)) && run.job(index).cancel_reason().empty();
      continue;
    }
    if (keep_builds && run.job(index).job().execution_id() != 0) continue;
    if (run.size() > kMostJobsStoredAtOnce && MayCancelLater(run.job(index))) {
      unhurried.push_back(index);
    } else {
      CancelJob({run.id(), index}, reason, now);
    }
  }
  CancelSome(run.id(), unhurried, reason, now);
  if (!spares) return;
  run.Edit().mutable_run()->set_reason(
      absl::StrCat(run.record().cancel_reason(),
                   "; its always() and cancelled() jobs go on unless it is cancelled again"));
}

}  // namespace buildml::server
