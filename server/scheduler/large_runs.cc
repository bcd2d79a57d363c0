// The part of Runs that spreads a change to thousands of jobs over several transactions.

#include "server/scheduler/runs.h"

namespace buildml::server {

// Such a job can at worst start to build: whatever comes after it has been cancelled already.
bool Runs::MayCancelLater(const records::JobRecord& record) {
  const v1::Job& job = record.job();
  return record.cancel_reason().empty() && !IsRelease(record) && !record.has_release() &&
         (job.state() == v1::JOB_STATE_PREPARING ||
          (job.state() == v1::JOB_STATE_QUEUED && job.execution_id() != 0));
}

void Runs::CancelSome(RunId id, const std::vector<int>& jobs, const std::string& reason,
                      absl::Time now) {
  int cancelled = 0;
  for (auto index = jobs.rbegin(); index != jobs.rend(); ++index) {
    const JobRef job = {id, *index};
    if (cancelled++ < kMostJobsStoredAtOnce) {
      CancelJob(job, reason, now);
    } else if (runs_.at(id).state(job.index) == v1::JOB_STATE_PREPARING) {
      request_ids_.erase(job);
      awaiting_.erase(job);
    }
  }
  if (cancelled > kMostJobsStoredAtOnce) being_cancelled_.insert(id);
}

bool Runs::AwaitsCancel(JobRef job) const {
  if (!being_cancelled_.contains(job.run)) return false;
  const Run& run = runs_.at(job.run);
  return !run.record().cancel_reason().empty() && !run.job(job.index).outlives_cancel();
}

void Runs::ContinueLargeChanges(absl::Time now) {
  if (!being_cancelled_.empty()) {
    const RunId id = being_cancelled_.extract(being_cancelled_.begin()).value();
    // A run that has ended meanwhile may have been retried, and then has no reason.
    if (runs_.contains(id) && !runs_.at(id).record().cancel_reason().empty()) {
      Run& run = Open(id);
      CancelAll(run, run.record().cancel_reason(), run.record().superseded_by() != 0, now);
    }
  } else if (!with_unstored_jobs_.empty()) {
    const RunId id = with_unstored_jobs_.extract(with_unstored_jobs_.begin()).value();
    if (!runs_.contains(id)) return;
    runs_.at(id).StoreSomeReadyJobs();
    changed_.insert(id);
  }
}

void Runs::RestoreLargeChanges(Run& run) {
  run.RestoreReadyJobs();
  if (run.size() > kMostJobsStoredAtOnce && !run.record().cancel_reason().empty()) {
    being_cancelled_.insert(run.id());
  }
}

}  // namespace buildml::server
