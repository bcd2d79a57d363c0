// The part of Runs that releases the jobs of a `release_group` together, or not at all.

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "server/scheduler/runs.h"

namespace buildml::server {

void Runs::OrderReleases(const Run& run, const std::vector<int>& jobs) {
  const bool publishes = run.job(jobs.front()).release().has_publish();
  std::vector<JobOrder>& orders = publishes ? publish_.emplace_back() : release_;
  for (const int index : jobs) Order({run.id(), index}, orders);
}

void Runs::StartReleases(Run& run, const std::vector<int>& jobs, absl::Time now) {
  for (const int index : jobs) run.StartRelease(index, now);
  OrderReleases(run, jobs);
}

void Runs::RestoreReleases(const Run& run) {
  std::map<std::string, std::vector<int>> groups;
  for (int index = 0; index < run.size(); ++index) {
    const records::JobRecord& job = run.job(index);
    if (!job.releasing()) continue;
    if (job.release_group().empty()) {
      OrderReleases(run, {index});
    } else {
      groups[job.release_group()].push_back(index);
    }
  }
  for (const auto& [group, jobs] : groups) OrderReleases(run, jobs);
}

void Runs::ReviewReleaseGroups(Run& run, absl::Time now) {
  // Repeats until no group has changed, since skipping one group's jobs can skip a job of another.
  while (const std::vector<int>* const members = run.TakeChangedReleaseGroup()) {
    ReviewReleaseGroup(run, *members, now);
  }
  const std::optional<int> stuck = run.DeadlockedJob();
  if (!stuck) return;
  const int awaited = *absl::c_find_if(run.ReleaseGroupOf(*stuck), [&run](int index) {
    return run.state(index) == v1::JOB_STATE_WAITING;
  });
  Fail({run.id(), *stuck},
       Failure(v1::FAILURE_KIND_SETUP,
               absl::StrCat("it is published together with ", run.job(awaited).job().name(),
                            ", whose needs cannot be met until that has happened")),
       now);
}

void Runs::ReviewReleaseGroup(Run& run, const std::vector<int>& members, absl::Time now) {
  std::vector<int> open;
  std::optional<int> blocker;
  for (const int index : members) {
    if (!HasEnded(run.state(index)) && !run.job(index).releasing()) open.push_back(index);
    if (!blocker && run.BlocksReleaseGroup(index)) blocker = index;
  }
  if (open.empty()) return;
  if (!blocker) {
    const bool ready = absl::c_all_of(open, [&run](int index) { return run.WaitsForGroup(index); });
    if (!ready) return;
    if (TakeTurns(run, open)) StartReleases(run, open, now);
    for (const int index : open) SupersedeInGroup({run.id(), index}, now);
    return;
  }
  const v1::Job& cause = run.job(*blocker).job();
  const std::string reason =
      absl::StrCat("it is published together with ", DescribeEnd(cause),
                   cause.state() == v1::JOB_STATE_SKIPPED ? ": " + cause.reason() : "");
  for (const int index : open) {
    // A placeholder goes on, since some of its cells may be for other places.
    if (HasEnded(run.state(index)) || run.job(index).job().placeholder()) continue;
    request_ids_.erase({run.id(), index});
    awaiting_.erase({run.id(), index});
    run.EndJob(index, v1::JOB_STATE_SKIPPED, reason, now);
  }
}

void Runs::CancelRelease(JobRef job, const std::string& reason, absl::Time now) {
  Run& run = Open(job.run);
  run.EndJob(job.index, v1::JOB_STATE_CANCELLED, reason, now);
  const std::string shared =
      run.record().cancel_reason().empty()
          ? "it is published together with " + DescribeEnd(run.job(job.index).job())
          : reason;
  for (const int index : run.ReleaseGroupOf(job.index)) {
    if (!run.job(index).releasing()) continue;
    request_ids_.erase({job.run, index});
    run.EndJob(index, v1::JOB_STATE_CANCELLED, shared, now);
  }
}

}  // namespace buildml::server
