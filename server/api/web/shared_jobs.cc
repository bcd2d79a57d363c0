#include "server/api/web/shared_jobs.h"

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "server/storage/db/runs.h"

namespace buildml::server::web {
namespace {

constexpr size_t kFewestSharedJobs = 100;
constexpr size_t kMostSharedRuns = 4;
constexpr absl::Duration kSharedJobsLifetime = absl::Seconds(2);

absl::StatusOr<Jobs> ReadJobs(Database& database, RunId run) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadJobNames(database, run));
  Jobs jobs(names.size());
  for (int index = 0; index < std::ssize(names); ++index) {
    ASSIGN_OR_RETURN(jobs[index], ReadJob(database, {run, index}));
  }
  return jobs;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Jobs>> SharedJobs::Of(const v1::Run& run) {
  std::shared_ptr<const Jobs> jobs;
  const auto find_or_read = [&]() -> absl::Status {
    jobs = Find(run);
    if (jobs != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(Jobs read, readers_.Get(ReadJobs, RunId{run.id()}));
    jobs = std::make_shared<const Jobs>(std::move(read));
    if (jobs->size() < kFewestSharedJobs) return absl::OkStatus();
    const absl::MutexLock lock(&mutex_);
    entries_.push_back({run.id(), run.state(), SteadyNow(), jobs});
    if (entries_.size() > kMostSharedRuns) entries_.pop_front();
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(reading_.With(
      absl::StrCat(run.id()), [] { return false; }, find_or_read));
  return jobs;
}

// The run's state must match, since a page stops refreshing once it shows that the run has ended.
std::shared_ptr<const Jobs> SharedJobs::Find(const v1::Run& run) {
  const absl::MutexLock lock(&mutex_);
  const absl::Time oldest = SteadyNow() - kSharedJobsLifetime;
  while (!entries_.empty() && entries_.front().read_time < oldest) entries_.pop_front();
  for (const Entry& entry : entries_) {
    if (entry.run_id == run.id() && entry.state == run.state()) return entry.jobs;
  }
  return nullptr;
}

}  // namespace buildml::server::web
