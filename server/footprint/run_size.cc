#include "server/footprint/run_size.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// A job's record and its queued execution, with their entries in the scheduler's indexes.
constexpr int64_t kBytesForJob = 2048;
constexpr int64_t kBytesForExecution = 1024;  // Of kBytesForJob.
constexpr int64_t kAllowanceForJob = 2048;
constexpr int64_t kAllowanceForRun = 16384;
// A need is an entry at each of its ends, in vectors that grow by doubling.
constexpr int64_t kBytesForNeed = 12;
// For a run that an earlier release submitted, and did not measure.
constexpr int64_t kGraphBytesForJob = 1200;
constexpr int64_t kGraphBytesForNeed = 16;
// A name is also in the execution and in the planner.
constexpr size_t kCopiesOfName = 3;

void AddJobTo(RunSize& size, const records::JobRecord& record) {
  const v1::Job& job = record.job();
  ++size.jobs;
  if (HasEnded(job.state()) || job.state() == v1::JOB_STATE_WAITING) ++size.idle_jobs;
  size.needs += record.needs_size() + record.optional_needs_size();
  size_t texts = kCopiesOfName * (job.name().size() + record.concurrency().group().size() +
                                  record.release_group().size()) +
                 job.reason().size() + record.matrix().size();
  if (record.has_release()) texts += record.release().SpaceUsedLong();
  if (record.has_growth_limit()) texts += record.growth_limit().SpaceUsedLong();
  size.texts += Bytes(static_cast<int64_t>(texts));
  size.has_planner |= !HasEnded(job.state()) && job.execution_id() == 0;
}

void AddRunTo(RunSize& size, const records::RunRecord& run) {
  size.texts += Bytes(2 * static_cast<int64_t>(run.ByteSizeLong()));
  size.graph = Bytes(run.graph_bytes() > 0
                         ? run.graph_bytes()
                         : size.jobs * kGraphBytesForJob + size.needs * kGraphBytesForNeed);
}

}  // namespace

RunSize RunSize::Of(const records::RunRecord& run, const std::vector<records::JobRecord>& jobs) {
  RunSize size;
  for (const records::JobRecord& job : jobs) AddJobTo(size, job);
  AddRunTo(size, run);
  return size;
}

RunSize RunSize::Of(const Run& run) {
  RunSize size;
  for (int index = 0; index < run.size(); ++index) AddJobTo(size, run.job(index));
  AddRunTo(size, run.record());
  return size;
}

Bytes RunSize::Reserved() const {
  return InUse() + Bytes(idle_jobs * kBytesForExecution) + Allowance() +
         (has_planner ? Bytes() : graph);
}

Bytes RunSize::Allowance() const { return Bytes(kAllowanceForRun + jobs * kAllowanceForJob); }

Bytes RunSize::InUse() const {
  return Bytes(jobs * kBytesForJob - idle_jobs * kBytesForExecution + needs * kBytesForNeed) +
         texts + (has_planner ? graph : Bytes());
}

std::string RunSize::LargestPart() const {
  // The graph's share of each job and need counts with them, so that it is named only for what else
  // it holds.
  const Bytes for_jobs(jobs * (kBytesForJob + kAllowanceForJob + kGraphBytesForJob));
  const Bytes for_needs(needs * (kBytesForNeed + kGraphBytesForNeed));
  const Bytes for_values = graph - Bytes(jobs * kGraphBytesForJob + needs * kGraphBytesForNeed);
  const Bytes largest = std::max({for_jobs, for_needs, for_values, texts});
  if (largest == for_jobs) return absl::StrCat("its ", jobs, jobs == 1 ? " job" : " jobs");
  if (largest == for_needs) return absl::StrCat("the ", needs, " needs between its cells");
  return largest == texts ? "its jobs' names, concurrency groups and messages"
                          : "its pipeline files, with the values of their matrices and parameters";
}

std::string OwnerOf(const records::RunRecord& run) {
  if (!run.quota_token().empty()) return absl::StrCat("the token \"", run.quota_token(), "\"");
  return absl::StrCat(IsForkScope(run.run().scope()) ? "the forks of " : "", "the repository \"",
                      run.run().repository(), "\"");
}

}  // namespace buildml::server
