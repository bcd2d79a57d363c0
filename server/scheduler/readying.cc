// The part of Run that readies jobs. When thousands become ready at once, storing that is spread
// over later transactions, since a restart can work it out again.

#include <algorithm>

#include "server/scheduler/run.h"

namespace buildml::server {

void Run::MakeReady(int index) {
  const bool can_wait =
      std::ssize(changed_jobs_) >= kMostJobsStoredAtOnce && !changed_jobs_.contains(index);
  SetState(index, v1::JOB_STATE_PREPARING, "");
  ready_.push_back(index);
  if (!can_wait) return;
  changed_jobs_.erase(index);
  unstored_.push_back(index);
}

void Run::StoreSomeReadyJobs() {
  // The last go first, as the first will soon have been prepared, and stored for that.
  for (int stored = 0; stored < kMostJobsStoredAtOnce && !unstored_.empty(); unstored_.pop_back()) {
    if (state(unstored_.back()) != v1::JOB_STATE_PREPARING) continue;
    EditJob(unstored_.back());
    ++stored;
  }
  if (unstored_.empty()) unstored_.shrink_to_fit();
}

void Run::RestoreReadyJobs() {
  if (run().state() != v1::RUN_STATE_RUNNING) return;
  for (const int index : order_) {
    if (state(index) != v1::JOB_STATE_WAITING || jobs_[index].unmet > 0 || IsDecidedLast(index) ||
        job(index).job().replaced()) {
      continue;
    }
    const auto is_met = [this, index](int need) { return IsMet(need, index); };
    if (std::ranges::all_of(job(index).needs(), is_met)) MakeReady(index);
  }
}

}  // namespace buildml::server
