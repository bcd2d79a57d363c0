#include "server/scheduler/run.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::server {

bool Passed(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_SUCCEEDED ||
         (job.state() == v1::JOB_STATE_FAILED && job.allow_failure());
}

Run::Run(records::RunRecord record, std::vector<records::JobRecord> jobs)
    : record_(std::move(record)), jobs_(jobs.size()) {
  for (int index = size() - 1; index >= 0; --index) {
    Job& job = jobs_[index];
    job.record = std::move(jobs[index]);
    job.remaining_path += FromProto(job.record.expected_time());
    std::reverse(job.dependents.begin(), job.dependents.end());
    for (const int need : job.record.needs()) {
      BUILDML_CHECK(need >= 0 && need < index);
      jobs_[need].dependents.push_back(index);
      jobs_[need].remaining_path = std::max(jobs_[need].remaining_path, job.remaining_path);
    }
  }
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
  for (int index = 0; index < size(); ++index) changed_jobs_.insert(changed_jobs_.end(), index);
}

void Run::Start(absl::Time now) {
  v1::Run& run = *Edit().mutable_run();
  run.set_state(v1::RUN_STATE_RUNNING);
  run.clear_reason();
  for (int index = 0; index < size(); ++index) {
    if (state(index) != v1::JOB_STATE_WAITING) continue;
    const auto& needs = job(index).needs();
    const auto failed = std::find_if(needs.begin(), needs.end(), [this](int need) {
      return HasEnded(state(need)) && !Passed(job(need).job());
    });
    if (failed != needs.end()) {
      Finish(index, v1::JOB_STATE_SKIPPED, SkipReason(*failed), now);
    } else if (jobs_[index].unmet == 0) {
      Ready(index);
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
}

void Run::EndJob(int index, v1::JobState state, const std::string& reason, absl::Time now) {
  Finish(index, state, reason, now);
  std::vector<int> ended = {index};
  while (!ended.empty()) {
    const int need = ended.back();
    ended.pop_back();
    const bool passed = Passed(job(need).job());
    for (const int next : jobs_[need].dependents) {
      if (passed) --jobs_[next].unmet;
      if (this->state(next) != v1::JOB_STATE_WAITING) continue;
      if (!passed) {
        Finish(next, v1::JOB_STATE_SKIPPED, SkipReason(need), now);
        ended.push_back(next);
      } else if (jobs_[next].unmet == 0) {
        Ready(next);
      }
    }
  }
  EndIfDone(now);
}

std::set<int> Run::ResetClosure(const std::vector<int>& chosen,
                                const std::set<int>& expired) const {
  std::set<int> reset(chosen.begin(), chosen.end());
  // Needs have lower indices, so one sweep downward finds what keeps the chosen from running.
  for (auto index = reset.rbegin(); index != reset.rend(); ++index) {
    for (const int need : job(*index).needs()) {
      if (HasEnded(state(need)) && !Passed(job(need).job())) reset.insert(need);
    }
  }
  std::vector<int> unseen(reset.begin(), reset.end());
  while (!unseen.empty()) {
    const int index = unseen.back();
    unseen.pop_back();
    for (const int next : jobs_[index].dependents) {
      if (reset.insert(next).second) unseen.push_back(next);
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
    record.clear_miss_reason();
    record.clear_cancel_reason();
    record.clear_release();
    v1::Job& job = *record.mutable_job();
    job.Clear();
    job.set_index(old.index());
    job.set_name(old.name());
    job.set_allow_failure(old.allow_failure());
    job.set_state(v1::JOB_STATE_WAITING);
  }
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
  record_.mutable_run()->mutable_counts()->set_total(size());
  preparing_ = 0;
  for (Job& entry : jobs_) {
    Count(entry.record.job(), 1);
    const auto& needs = entry.record.needs();
    entry.unmet = static_cast<int>(std::count_if(
        needs.begin(), needs.end(), [this](int need) { return !Passed(job(need).job()); }));
  }
}

void Run::Count(const v1::Job& job, int sign) {
  v1::JobCounts& counts = *record_.mutable_run()->mutable_counts();
  if (job.state() == v1::JOB_STATE_PREPARING) preparing_ += sign;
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
  EditJob(index).clear_releasing();
  v1::Job& job = *EditJob(index).mutable_job();
  if (state == v1::JOB_STATE_CANCELLED) job.set_failure(v1::FAILURE_KIND_CANCELLED);
  *job.mutable_end_time() = ToProto(now);
}

void Run::Ready(int index) {
  SetState(index, v1::JOB_STATE_PREPARING, "");
  ready_.push_back(index);
}

std::string Run::SkipReason(int need) const {
  return absl::StrCat("it needs ", job(need).job().name(), ", which ",
                      state(need) == v1::JOB_STATE_FAILED ? "" : "was ", EnumWord(state(need)));
}

void Run::EndIfDone(absl::Time now) {
  if (run().counts().pending() + run().counts().running() > 0) return;
  std::vector<std::string> failed;
  std::vector<std::string> cancelled;
  for (const Job& entry : jobs_) {
    const v1::Job& job = entry.record.job();
    if (job.state() == v1::JOB_STATE_FAILED && !job.allow_failure()) failed.push_back(job.name());
    if (job.state() == v1::JOB_STATE_CANCELLED) cancelled.push_back(job.name());
  }
  v1::Run& run = *Edit().mutable_run();
  *run.mutable_end_time() = ToProto(now);
  if (!cancelled.empty() && !record_.cancel_reason().empty()) {
    run.set_state(v1::RUN_STATE_CANCELLED);
    run.set_reason(record_.cancel_reason());
  } else if (!failed.empty()) {
    run.set_state(v1::RUN_STATE_FAILED);
    run.set_reason(absl::StrCat(ListSome(failed, 3), " failed"));
  } else if (!cancelled.empty()) {
    run.set_state(v1::RUN_STATE_CANCELLED);
    run.set_reason(absl::StrCat(ListSome(cancelled, 3), cancelled.size() == 1 ? " was" : " were",
                                " cancelled"));
  } else {
    run.set_state(v1::RUN_STATE_SUCCEEDED);
    run.clear_reason();
  }
}

}  // namespace buildml::server
