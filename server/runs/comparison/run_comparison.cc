#include "server/runs/comparison/run_comparison.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"
#include "server/plan/jobs/key.h"
#include "server/plan/jobs/miss.h"
#include "server/runs/comparison/files.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

constexpr size_t kLongestInputLine = 500;

v1::ComparedJob Describe(const v1::Job& job) {
  v1::ComparedJob described;
  described.set_state(job.state());
  described.set_cached(job.cached());
  const v1::Attempt* const attempt = MainAttempt(job);
  if (attempt != nullptr && attempt->outcome().usage().has_run_time()) {
    *described.mutable_run_time() = attempt->outcome().usage().run_time();
  }
  return described;
}

bool ShowsOutputs(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_SUCCEEDED || job.state() == v1::JOB_STATE_FAILED;
}

// Gives `plan` parts that are made from its spec alone, since a job that is not cached stores none.
void MakePartsFromSpec(records::ExecutionPlan& plan) {
  JobDescription description = {.spec = plan.spec()};
  // The commits stand in for the digest of the selected files, which are then compared one by one.
  for (const v1::Checkout& checkout : plan.spec().checkouts()) {
    if (checkout.filtered()) description.sources_digest += FilesCommit(checkout);
  }
  for (const std::string& pattern : plan.spec().sources()) description.sources_digest += pattern;
  for (const v1::BakeTarget& target : plan.spec().bake().targets()) {
    description.bake.file_digests["as evaluated for " + target.name()] = target.definition();
  }
  *plan.mutable_parts() = KeyOf(description).parts;
}

absl::Status CompareInputs(Readers& readers, Trees& trees, ExecutionId before, ExecutionId after,
                           v1::JobComparison& comparison) {
  if (before == ExecutionId{} || after == ExecutionId{} || before == after) return absl::OkStatus();
  ASSIGN_OR_RETURN(records::ExecutionPlan old_plan, readers.Get(ReadExecutionPlan, before));
  ASSIGN_OR_RETURN(records::ExecutionPlan new_plan, readers.Get(ReadExecutionPlan, after));
  if (old_plan.parts().empty() || new_plan.parts().empty()) {
    MakePartsFromSpec(old_plan);
    MakePartsFromSpec(new_plan);
  }
  for (const std::string& line : DescribeDifferences(trees, old_plan, new_plan)) {
    if (comparison.inputs_size() < kMostListedChanges) {
      comparison.add_inputs(Shorten(line, kLongestInputLine));
    } else {
      comparison.set_omitted_inputs(comparison.omitted_inputs() + 1);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<JobPair>> PairJobs(Database& database,
                                              const v1::CompareRunsRequest& request) {
  std::vector<JobPair> pairs;
  std::vector<std::string> names;
  std::map<std::string, size_t> places;
  for (const auto& [run, side] : {std::pair(RunId{request.after_run_id()}, &JobPair::after),
                                  std::pair(RunId{request.before_run_id()}, &JobPair::before)}) {
    ASSIGN_OR_RETURN(const Run loaded, LoadRun(database, run));
    for (const int index : loaded.order()) {
      const v1::Job& job = loaded.job(index).job();
      if (job.replaced()) continue;
      const auto [place, is_new] = places.try_emplace(job.name(), pairs.size());
      if (is_new) {
        pairs.push_back({.name = job.name()});
        names.push_back(job.name());
      }
      pairs[place->second].*side = JobRef{run, index};
    }
  }
  if (request.job().empty()) return pairs;
  ASSIGN_OR_RETURN(const std::vector<int> indices, pipeline::SelectJobs(names, request.job()));
  std::vector<JobPair> chosen;
  chosen.reserve(indices.size());
  for (const int index : indices) chosen.push_back(pairs[index]);
  return chosen;
}

absl::StatusOr<v1::JobComparison> CompareJob(Readers& readers, Trees& trees, BlobStore& blobs,
                                             const JobPair& pair) {
  v1::JobComparison comparison;
  comparison.set_name(pair.name);
  records::JobRecord before;
  records::JobRecord after;
  if (pair.before) {
    ASSIGN_OR_RETURN(before, readers.Get(ReadJob, *pair.before));
    *comparison.mutable_before() = Describe(before.job());
  }
  if (pair.after) {
    ASSIGN_OR_RETURN(after, readers.Get(ReadJob, *pair.after));
    *comparison.mutable_after() = Describe(after.job());
  }
  RETURN_IF_ERROR(CompareInputs(readers, trees, ExecutionId{before.job().execution_id()},
                                ExecutionId{after.job().execution_id()}, comparison));
  if (ShowsOutputs(before.job()) && ShowsOutputs(after.job())) {
    CompareOutputs(blobs, before.job(), after.job(), comparison);
  }
  return comparison;
}

}  // namespace buildml::server
