// The part of Run that follows failures and skips down the graph, for the jobs that may run in
// spite of them: those with a status function in their `if`, and those with optional needs.

#include <algorithm>

#include "common/api/terms.h"
#include "server/scheduler/run.h"

namespace buildml::server {

bool Run::HasDueJobs() const { return !due_.empty() && run().state() == v1::RUN_STATE_RUNNING; }

void Run::DecideDueJobs(absl::Time now) {
  while (HasDueJobs()) {
    const int index = due_.extract(due_.begin()).value();
    if (state(index) != v1::JOB_STATE_WAITING) continue;
    const auto& needs = job(index).needs();
    const auto obstacle =
        std::ranges::find_if(needs, [this, index](int need) { return HoldsBack(need, index); });
    if (obstacle != needs.end()) {
      EndJob(index, v1::JOB_STATE_SKIPPED, SkipReason(*obstacle, index), now);
    } else {
      MakeReady(index);
    }
  }
}

std::vector<int> Run::AwaitedBy(int index) const {
  std::set<int> awaited;
  std::set<int> seen;
  std::vector<int> unseen = {index};
  while (!unseen.empty()) {
    const int next = unseen.back();
    unseen.pop_back();
    std::vector<int> before = JobsBefore(next);
    // A placeholder does not wait for its own later needs, which come last.
    if (next == index) before.resize(job(index).needs_size());
    for (const int need : before) {
      if (!HasEnded(state(need))) {
        awaited.insert(need);
      } else if (IsDecidedLast(index) && !IsOver(need) && seen.insert(need).second) {
        unseen.push_back(need);
      }
    }
  }
  return {awaited.begin(), awaited.end()};
}

bool Run::IsDecidedLast(int index) const {
  return job(index).checks_status() ||
         (!job(index).optional_needs().empty() && jobs_[index].later_needs.empty());
}

bool Run::IsOptional(int need, int index) const {
  return std::ranges::binary_search(job(index).optional_needs(), need);
}

bool Run::IsOver(int index) const { return HasEnded(state(index)) && jobs_[index].open_needs == 0; }

bool Run::IsFault(int index) const {
  switch (state(index)) {
    case v1::JOB_STATE_FAILED:
      return !Passed(job(index).job());
    case v1::JOB_STATE_SKIPPED:
      return IsRelease(job(index)) && !jobs_[index].left_out;
    default:
      return state(index) == v1::JOB_STATE_CANCELLED;
  }
}

bool Run::IsHarmlessSkip(int index) const {
  return state(index) == v1::JOB_STATE_SKIPPED && !IsFault(index) && !jobs_[index].fault_before;
}

bool Run::HoldsBack(int need, int index) const {
  if (!job(index).checks_status()) return !IsMet(need, index);
  // The planner evaluates the `if`, and withholds a release after a failure. It cannot tell that
  // from a skip where the failure was before another job of a release group.
  const std::optional<int> fault = jobs_[index].fault_before;
  if (IsRelease(job(index)) && fault && state(*fault) == v1::JOB_STATE_SKIPPED &&
      (*fault == need || jobs_[need].fault_before == fault)) {
    return true;
  }
  // No `if` publishes what is left of a build that broke.
  return !job(index).release_group().empty() && state(need) != v1::JOB_STATE_SUCCEEDED &&
         !IsHarmlessSkip(need);
}

std::vector<int> Run::JobsBefore(int index) const {
  std::vector<int> before = jobs_[index].later_needs;
  before.insert(before.begin(), job(index).needs().begin(), job(index).needs().end());
  return before;
}

void Run::CountOpenNeeds(int index) {
  auto& optional = *jobs_[index].record.mutable_optional_needs();
  std::sort(optional.begin(), optional.end());
  jobs_[index].fault_before = jobs_[index].skip_before = std::nullopt;
  jobs_[index].open_needs = static_cast<int>(
      std::ranges::count_if(JobsBefore(index), [this](int need) { return !IsOver(need); }));
  if (jobs_[index].open_needs == 0) OnNeedsOver(index);
}

void Run::OnNeedsOver(int index) {
  Job& own = jobs_[index];
  const auto is_skipped = [this](int fault) { return state(fault) == v1::JOB_STATE_SKIPPED; };
  // A release that was skipped is kept only until a job that failed or was cancelled is found.
  const auto note = [&](int fault) {
    if (!own.fault_before || (is_skipped(*own.fault_before) && !is_skipped(fault))) {
      own.fault_before = fault;
    }
  };
  for (const int need : JobsBefore(index)) {
    const Job& before = jobs_[need];
    if (before.fault_before) note(*before.fault_before);
    if (IsFault(need)) note(need);
    if (own.skip_before || IsOptional(need, index)) continue;
    own.skip_before = is_skipped(need) ? need : before.skip_before;
  }
  if (IsDecidedLast(index) && state(index) == v1::JOB_STATE_WAITING) due_.insert(index);
}

void Run::PassOnEnd(int index) {
  if (!IsOver(index)) return;
  std::vector<int> over = {index};
  while (!over.empty()) {
    const int need = over.back();
    over.pop_back();
    for (const std::vector<int>* after : {&jobs_[need].dependents, &jobs_[need].later_dependents}) {
      for (const int next : *after) {
        if (--jobs_[next].open_needs > 0) continue;
        OnNeedsOver(next);
        if (HasEnded(state(next))) over.push_back(next);
      }
    }
  }
}

}  // namespace buildml::server
