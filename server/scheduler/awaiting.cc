// The part of Runs for jobs that cannot be prepared until an agent that fits them is in service.

#include <algorithm>

#include "server/scheduler/runs.h"

namespace buildml::server {

void Runs::Await(JobRef job, const std::string& problem, absl::Time now) {
  const absl::Time deadline = awaiting_.at(job).deadline;
  if (problem.empty()) {
    Open(job.run).SetState(job.index, v1::JOB_STATE_PREPARING, "");
    return Order(job, prepare_);
  }
  if (deadline <= now) {
    awaiting_.erase(job);
    return Fail(job, PastQueueDeadline(problem, settings_), now);
  }
  next_deadline_ = std::min(next_deadline_, deadline);
  if (runs_.at(job.run).job(job.index).job().reason() == problem) return;
  Open(job.run).SetState(job.index, v1::JOB_STATE_QUEUED, problem);
}

void Runs::ReviewAwaiting(absl::Time now) {
  if (!awaiting_reviewed_) {
    if (awaiting_fleet_version_ == fleet_.version() && now < next_deadline_) return;
    awaiting_fleet_version_ = fleet_.version();
    next_deadline_ = absl::InfiniteFuture();
    awaiting_reviewed_ = JobRef();
  }
  const bool is_paced = awaiting_.size() > UpkeepBudget::kFew;
  // Wording a reason reads every agent, which would keep the later jobs from a host that has come.
  const bool keeps_reasons = is_paced && fleet_.agents().size() > UpkeepBudget::kFew;
  std::map<std::string, std::string> problems;  // By the need's signature.
  while (!is_paced || awaiting_upkeep_.Allows(now)) {
    // The next job is looked up afresh, because one job's failure can cancel others.
    const auto entry = awaiting_.upper_bound(*awaiting_reviewed_);
    if (entry == awaiting_.end()) {
      awaiting_reviewed_.reset();
      // The fleet may have changed since the first of the jobs was seen.
      return ReviewAwaiting(now);
    }
    const JobRef job = entry->first;
    awaiting_reviewed_ = job;
    int64_t cost = UpkeepBudget::kMatchNeed;
    if (!request_ids_.contains(job)) {
      const HostRequirements& need = entry->second.need;
      const auto [known, is_new] = problems.try_emplace(need.Signature());
      if (is_new && !keeps_reasons) {
        known->second = fleet_.WhyNoHost(need);
        cost += std::ssize(fleet_.agents()) * UpkeepBudget::kJudgeHost;
      } else if (is_new && fleet_.CohortsServing(need).empty()) {
        known->second = runs_.at(job.run).job(job.index).job().reason();
      }
      Await(job, known->second, now);
    }
    if (is_paced) awaiting_upkeep_.Spend(cost, now);
  }
}

absl::Time Runs::NextAwaitingReview() const {
  return awaiting_reviewed_ ? awaiting_upkeep_.resume() : next_deadline_;
}

}  // namespace buildml::server
