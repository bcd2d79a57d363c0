#include "server/scheduler/run.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/approvals.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"
#include "server/scheduler/history.h"
#include "server/scheduler/turns.h"

namespace buildml::server {

bool IsRelease(const records::JobRecord& job) {
  return !job.release_group().empty() || job.mirrors();
}

bool Passed(const v1::Job& job) {
  // `allow_failure` keeps a rejection from failing the run, but must not let the run get past it.
  if (job.failure() == v1::FAILURE_KIND_REJECTED) return false;
  return job.state() == v1::JOB_STATE_SUCCEEDED ||
         (job.state() == v1::JOB_STATE_FAILED && job.allow_failure());
}

std::string DescribeEnd(const v1::Job& job) {
  if (job.failure() == v1::FAILURE_KIND_REJECTED) return job.name() + ", which was not approved";
  return absl::StrCat(job.name(), ", which ", job.state() == v1::JOB_STATE_FAILED ? "" : "was ",
                      EnumWord(job.state()));
}

absl::Duration ExpectedRunTime(const records::Profile& profile) {
  return LearnedRunTime(profile, true).value_or(kUnknownRunTime);
}

Run::Run(records::RunRecord record, std::vector<records::JobRecord> jobs)
    : record_(std::move(record)), jobs_(jobs.size()) {
  for (int index = 0; index < size(); ++index) jobs_[index].record = std::move(jobs[index]);
  Link();
  changed_release_groups_.clear();
}

void Run::Link() {
  order_ = PipelineOrder(
      size(), [this](int index) -> const auto& { return job(index); });
  for (Job& job : jobs_) job = {.record = std::move(job.record)};
  std::vector<bool> linked(jobs_.size());
  for (auto next = order_.rbegin(); next != order_.rend(); ++next) {
    const int index = *next;
    Job& job = jobs_[index];
    linked[index] = true;
    if (IsDropped(job.record.job())) continue;
    if (job.record.has_position()) jobs_[job.record.position()].cells.push_back(index);
    if (!job.record.job().replaced()) job.remaining_path += FromProto(job.record.expected_time());
    job.leads_to_release |= IsRelease(job.record);
    // A placeholder's optional needs include its later ones.
    for (const int need : job.record.optional_needs()) {
      jobs_[need].leads_to_release |= job.leads_to_release;
    }
    std::reverse(job.dependents.begin(), job.dependents.end());
    for (const int need : job.record.needs()) {
      BUILDML_CHECK(need >= 0 && need < size() && !linked[need]);
      jobs_[need].dependents.push_back(index);
      jobs_[need].leads_to_release |= job.leads_to_release;
      jobs_[need].remaining_path = std::max(jobs_[need].remaining_path, job.remaining_path);
    }
  }
  for (const int index : order_) LinkLaterNeeds(index);
  release_groups_.clear();
  changed_release_groups_.clear();
  std::vector<int> placeholders;
  for (const int index : order_) {
    const records::JobRecord& member = job(index);
    if (member.release_group().empty() || member.job().replaced()) continue;
    release_groups_[member.release_group()].push_back(index);
    changed_release_groups_.insert(member.release_group());
    if (member.job().placeholder()) placeholders.push_back(index);
    if (state(index) == v1::JOB_STATE_QUEUED && member.has_release())
      waiting_for_group_.insert(index);
  }
  for (const int index : placeholders) JoinReleaseGroups(index);
  Recount();
}

records::RunRecord& Run::Edit() {
  changed_ = true;
  return record_;
}

records::JobRecord& Run::EditJob(int index) {
  changed_ = true;
  changed_jobs_.insert(index);
  return jobs_[index].record;
}

void Run::EditAll() {
  changed_ = true;
  if (std::exchange(are_jobs_stored_, false)) return;
  for (int index = 0; index < size(); ++index) changed_jobs_.insert(changed_jobs_.end(), index);
}

void Run::Start(absl::Time now) {
  v1::Run& run = *Edit().mutable_run();
  run.set_state(v1::RUN_STATE_RUNNING);
  run.clear_reason();
  for (const int index : order_) {
    if (state(index) != v1::JOB_STATE_WAITING || IsDecidedLast(index)) continue;
    const auto& needs = job(index).needs();
    const auto failed = std::find_if(needs.begin(), needs.end(), [this, index](int need) {
      return HasEnded(state(need)) && !IsSettled(need, index);
    });
    if (failed != needs.end()) {
      Finish(index, v1::JOB_STATE_SKIPPED, SkipReason(*failed, index), now);
    } else if (jobs_[index].unmet == 0) {
      ReadyOrSkip(index, now);
    }
    if (!HasEnded(state(index))) continue;
    for (const int next : jobs_[index].dependents) {
      if (IsSettled(index, next)) --jobs_[next].unmet;
    }
  }
  EndIfDone(now);
}

void Run::SetState(int index, v1::JobState state, const std::string& reason) {
  v1::Job& job = *EditJob(index).mutable_job();
  Count(job, -1);
  job.set_state(state);
  job.set_reason(reason);
  Count(job, 1);
  if (const std::string& group = jobs_[index].record.release_group(); !group.empty()) {
    changed_release_groups_.insert(group);
    const std::vector<std::string>& others = jobs_[index].other_release_groups;
    changed_release_groups_.insert(others.begin(), others.end());
    waiting_for_group_.erase(index);
  }
}

void Run::EndJob(int index, v1::JobState state, const std::string& reason, absl::Time now) {
  Finish(index, state, reason, now);
  std::vector<int> ended = {index};
  while (!ended.empty()) {
    const int need = ended.back();
    ended.pop_back();
    for (const int next : jobs_[need].dependents) {
      const bool settled = IsSettled(need, next);
      if (settled) --jobs_[next].unmet;
      if (this->state(next) != v1::JOB_STATE_WAITING || IsDecidedLast(next)) continue;
      if (!settled) {
        Finish(next, v1::JOB_STATE_SKIPPED, SkipReason(need, next), now);
      } else if (jobs_[next].unmet == 0) {
        ReadyOrSkip(next, now);
      }
      if (HasEnded(this->state(next))) ended.push_back(next);
    }
  }
  EndIfDone(now);
}

void Run::SkipByIf(int index, absl::Time now) {
  EditJob(index).set_skipped_by_if(true);
  EndJob(index, v1::JOB_STATE_SKIPPED, "its \"if\" is false", now);
}

const std::vector<int>& Run::ReleaseGroupOf(int index) const {
  static const std::vector<int> kNone;
  const auto found = release_groups_.find(job(index).release_group());
  return found == release_groups_.end() ? kNone : found->second;
}

const std::vector<int>* Run::TakeChangedReleaseGroup() {
  if (changed_release_groups_.empty()) return nullptr;
  const auto group = changed_release_groups_.extract(changed_release_groups_.begin());
  return &release_groups_.at(group.value());
}

bool Run::BlocksReleaseGroup(int index) const {
  return HasEnded(state(index)) && state(index) != v1::JOB_STATE_SUCCEEDED &&
         !jobs_[index].left_out;
}

void Run::WaitForGroup(int index) {
  SetState(index, v1::JOB_STATE_QUEUED, "waiting for the jobs that are published together with it");
  waiting_for_group_.insert(index);
}

std::optional<int> Run::DeadlockedJob() const {
  const int open = run().counts().pending() + run().counts().running();
  if (waiting_for_group_.empty() || open != waiting_ + std::ssize(waiting_for_group_))
    return std::nullopt;
  // A group with no job that waits for its needs is ready, and waits only for its turn.
  for (const auto& [name, members] : release_groups_) {
    const auto is_waiting = [this](int index) { return state(index) == v1::JOB_STATE_WAITING; };
    const auto is_ready = [this](int index) { return WaitsForGroup(index); };
    if (std::ranges::any_of(members, is_ready) && std::ranges::none_of(members, is_waiting)) {
      return std::nullopt;
    }
  }
  if (HasDueJobs()) return std::nullopt;
  return *waiting_for_group_.begin();
}

void Run::StartRelease(int index, absl::Time now) {
  records::JobRecord& record = EditJob(index);
  record.set_releasing(true);
  if (!record.job().has_start_time()) *record.mutable_job()->mutable_start_time() = ToProto(now);
  SetState(index, v1::JOB_STATE_RUNNING, ReleaseReason(record));
}

std::string ReleaseReason(const records::JobRecord& record) {
  if (record.release().has_publish()) return "publishing";
  return record.job().execution_id() == 0 ? "copying the image" : "updating the registry";
}

// A job that publishes needs true successes: a failure under `allow_failure` does not count.
bool Run::IsMet(int need, int index) const {
  const bool passed = job(index).release_group().empty() ? Passed(job(need).job())
                                                         : state(need) == v1::JOB_STATE_SUCCEEDED;
  if (jobs_[need].fault_before) return false;
  return IsOptional(need, index) ? passed || IsHarmlessSkip(need)
                                 : passed && !jobs_[need].skip_before;
}

bool Run::IsSettled(int need, int index) const {
  return IsMet(need, index) || (jobs_[index].leads_to_release && jobs_[need].left_out);
}

bool Run::IsLeftOut(int index) const {
  if (!jobs_[index].leads_to_release) return false;
  if (job(index).checks_status()) {
    // An `if` that a fault has made false, as `success()` is then, leaves nothing out on purpose.
    if (jobs_[index].open_needs > 0 || jobs_[index].fault_before) return false;
    if (state(index) == v1::JOB_STATE_SUCCEEDED) return LacksWholeJob(index);
  }
  if (state(index) != v1::JOB_STATE_SKIPPED) return false;
  if (job(index).skipped_by_if()) return true;
  const auto is_met = [this, index](int need) { return IsMet(need, index); };
  if (std::ranges::all_of(job(index).needs(), is_met)) return job(index).release_group().empty();
  return LacksWholeJob(index);
}

bool Run::LacksWholeJob(int index) const {
  // By needed job, whether all of its cells that this one needs are left out.
  std::map<std::string, bool> all_left_out;
  for (const int need : job(index).needs()) {
    if (IsOptional(need, index) || job(need).job().replaced()) continue;
    all_left_out.try_emplace(pipeline::PlainName(job(need).job().name()), true).first->second &=
        jobs_[need].left_out;
  }
  return std::ranges::any_of(all_left_out, [](const auto& entry) { return entry.second; });
}

std::vector<int> Run::UnreleasedWith(int index) const {
  std::vector<int> others = ReleaseGroupOf(index);
  for (const std::string& group : jobs_[index].other_release_groups) {
    const std::vector<int>& members = release_groups_.at(group);
    others.insert(others.end(), members.begin(), members.end());
  }
  std::erase_if(others, [this](int other) { return !BlocksReleaseGroup(other); });
  return others;
}

std::set<int> Run::ResetClosure(const std::vector<int>& chosen,
                                const std::set<int>& expired) const {
  std::set<int> reset(chosen.begin(), chosen.end());
  for (const int index : chosen) {
    for (const int other : UnreleasedWith(index)) reset.insert(other);
  }
  // Adds the unmet needs of the jobs being reset, transitively. Needs come earlier in the order, so
  // one sweep backward finds them all.
  const std::set<int> asked_for(chosen.begin(), chosen.end());
  for (auto index = order_.rbegin(); index != order_.rend(); ++index) {
    if (!reset.contains(*index)) continue;
    // A job that ran by its status function, such as an alert, can be retried by itself.
    if (job(*index).checks_status() && state(*index) != v1::JOB_STATE_SKIPPED &&
        asked_for.contains(*index)) {
      continue;
    }
    for (const int need : job(*index).needs()) {
      if (HasEnded(state(need)) && !IsMet(need, *index)) reset.insert(need);
    }
  }
  // The cancel may be all that made the `if` of a job that it spared false. After a fault, the
  // retry of that fault resets the job.
  for (int index = 0; index < size() && !record_.cancel_reason().empty(); ++index) {
    if (job(index).outlives_cancel() && job(index).skipped_by_if() && !jobs_[index].fault_before) {
      reset.insert(index);
    }
  }
  std::vector<int> unseen(reset.begin(), reset.end());
  while (!unseen.empty()) {
    const int index = unseen.back();
    unseen.pop_back();
    for (const int next : jobs_[index].dependents) {
      if (reset.insert(next).second) unseen.push_back(next);
    }
    for (const std::vector<int>* others : {&jobs_[index].cells, &jobs_[index].later_dependents}) {
      for (const int other : *others) {
        if (reset.insert(other).second) unseen.push_back(other);
      }
    }
    for (const int other : UnreleasedWith(index)) {
      if (reset.insert(other).second) unseen.push_back(other);
    }
    for (const int need : job(index).needs()) {
      if (expired.contains(need) && reset.insert(need).second) unseen.push_back(need);
    }
  }
  return reset;
}

absl::Status Run::Reset(const std::vector<int>& chosen, const std::set<int>& expired) {
  const std::set<int> reset = ResetClosure(chosen, expired);
  for (const int index : reset) {
    if (!HasEnded(state(index)) && state(index) != v1::JOB_STATE_WAITING) {
      return absl::FailedPreconditionError(absl::StrCat(
          job(index).job().name(), " would be reset and has not ended; wait for it or cancel it"));
    }
  }
  const std::set<int> asked_for(chosen.begin(), chosen.end());
  for (const int index : reset) {
    records::JobRecord& record = EditJob(index);
    const v1::Job old = record.job();
    if (old.state() == v1::JOB_STATE_SUCCEEDED && asked_for.contains(index)) {
      record.set_bypass_cache("it was retried after it had succeeded");
    }
    const auto& earlier = record.earlier_execution_ids();
    if (old.execution_id() != 0 && (earlier.empty() || *earlier.rbegin() != old.execution_id())) {
      record.add_earlier_execution_ids(old.execution_id());
    }
    record.clear_miss_reason();
    record.clear_cancel_reason();
    record.clear_release();
    record.clear_skipped_by_if();
    v1::Job& job = *record.mutable_job();
    job.Clear();
    job.set_index(old.index());
    job.set_name(old.name());
    job.set_allow_failure(old.allow_failure());
    job.set_placeholder(old.placeholder());
    job.set_state(v1::JOB_STATE_WAITING);
  }
  DropCells(reset);
  record_.clear_cancel_reason();
  record_.clear_superseded_by();
  record_.mutable_run()->clear_end_time();
  record_.mutable_run()->set_attempt(run().attempt() + 1);
  Recount();
  return absl::OkStatus();
}

void Run::TakeChanges(Changes& changes) {
  if (!std::exchange(changed_, false)) return;
  record_.set_revision(record_.revision() + 1);
  changes.runs.push_back(record_);
  for (const int index : std::exchange(changed_jobs_, {})) {
    changes.jobs.push_back({id(), record_.revision(), job(index)});
  }
}

void Run::Recount() {
  record_.mutable_run()->clear_counts();
  waiting_ = preparing_ = 0;
  due_.clear();
  for (const int index : order_) {
    if (IsDropped(job(index).job())) continue;
    Count(job(index).job(), 1);
    CountOpenNeeds(index);
    const auto& needs = job(index).needs();
    jobs_[index].unmet = static_cast<int>(std::count_if(
        needs.begin(), needs.end(), [this, index](int need) { return !IsSettled(need, index); }));
    jobs_[index].left_out = IsLeftOut(index);
  }
}

void Run::Count(const v1::Job& job, int sign) {
  if (job.replaced()) return;
  v1::JobCounts& counts = *record_.mutable_run()->mutable_counts();
  counts.set_total(counts.total() + sign);
  if (job.state() == v1::JOB_STATE_WAITING) waiting_ += sign;
  if (job.state() == v1::JOB_STATE_PREPARING) preparing_ += sign;
  if (AwaitsApproval(job)) counts.set_awaiting_approval(counts.awaiting_approval() + sign);
  switch (job.state()) {
    case v1::JOB_STATE_RUNNING:
      return counts.set_running(counts.running() + sign);
    case v1::JOB_STATE_SUCCEEDED:
      if (job.cached()) counts.set_cached(counts.cached() + sign);
      return counts.set_succeeded(counts.succeeded() + sign);
    case v1::JOB_STATE_FAILED:
      return counts.set_failed(counts.failed() + sign);
    case v1::JOB_STATE_CANCELLED:
      return counts.set_cancelled(counts.cancelled() + sign);
    case v1::JOB_STATE_SKIPPED:
      return counts.set_skipped(counts.skipped() + sign);
    default:
      return counts.set_pending(counts.pending() + sign);
  }
}

void Run::Finish(int index, v1::JobState state, const std::string& reason, absl::Time now) {
  BUILDML_CHECK(HasEnded(state) && !HasEnded(this->state(index)));
  SetState(index, state, reason);
  jobs_[index].left_out = IsLeftOut(index);
  EditJob(index).clear_releasing();
  EditJob(index).clear_has_turn();
  if (TakesTurns(job(index))) ended_turns_.push_back(index);
  v1::Job& job = *EditJob(index).mutable_job();
  if (state == v1::JOB_STATE_CANCELLED) job.set_failure(v1::FAILURE_KIND_CANCELLED);
  if (job.approval().state() == v1::APPROVAL_STATE_PENDING) job.clear_approval();
  *job.mutable_end_time() = ToProto(now);
  PassOnEnd(index);
}

void Run::ReadyOrSkip(int index, absl::Time now) {
  for (const int need : job(index).needs()) {
    if (!IsMet(need, index)) {
      return Finish(index, v1::JOB_STATE_SKIPPED, SkipReason(need, index), now);
    }
  }
  MakeReady(index);
}

std::string Run::SkipReason(int need, int index) const {
  // A need that passed, or whose being skipped would not matter, only passes on what happened
  // before it.
  const Job& before = jobs_[need];
  const bool passed = Passed(before.record.job());
  std::optional<int> cause;
  if (passed || (state(need) == v1::JOB_STATE_SKIPPED && IsDecidedLast(index))) {
    cause = before.fault_before;
  }
  if (passed && !cause) cause = before.skip_before;
  return cause ? "it comes after " + DescribeEnd(job(*cause).job())
               : "it needs " + DescribeEnd(before.record.job());
}

void Run::EndIfDone(absl::Time now) {
  if (run().counts().pending() + run().counts().running() > 0) return;
  std::vector<std::string> failed;
  std::vector<std::string> cancelled;
  const v1::Job* unpublished = nullptr;
  bool outlived_cancel = false;
  for (const Job& entry : jobs_) {
    const v1::Job& job = entry.record.job();
    if (job.replaced()) continue;
    if (unpublished == nullptr && IsRelease(entry.record) && job.state() == v1::JOB_STATE_SKIPPED &&
        !entry.left_out && !job.allow_failure()) {
      unpublished = &job;
    }
    if (job.state() == v1::JOB_STATE_FAILED && !job.allow_failure()) failed.push_back(job.name());
    outlived_cancel |= entry.record.outlives_cancel();
    if (job.state() == v1::JOB_STATE_CANCELLED) cancelled.push_back(job.name());
  }
  v1::Run& run = *Edit().mutable_run();
  *run.mutable_end_time() = ToProto(now);
  if ((!cancelled.empty() || outlived_cancel) && !record_.cancel_reason().empty()) {
    run.set_state(v1::RUN_STATE_CANCELLED);
    run.set_reason(record_.cancel_reason());
  } else if (!failed.empty()) {
    run.set_state(v1::RUN_STATE_FAILED);
    run.set_reason(absl::StrCat(ListSome(failed, 3), " failed"));
  } else if (!cancelled.empty()) {
    run.set_state(v1::RUN_STATE_CANCELLED);
    run.set_reason(absl::StrCat(ListSome(cancelled, 3), cancelled.size() == 1 ? " was" : " were",
                                " cancelled"));
  } else if (unpublished != nullptr) {
    run.set_state(v1::RUN_STATE_FAILED);
    run.set_reason(
        absl::StrCat(unpublished->name(), " published nothing: ", unpublished->reason()));
  } else {
    run.set_state(v1::RUN_STATE_SUCCEEDED);
    run.clear_reason();
  }
}

}  // namespace buildml::server
