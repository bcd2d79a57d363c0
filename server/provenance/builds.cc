#include "server/provenance/builds.h"

#include <numeric>

#include "absl/strings/str_format.h"
#include "common/pipeline/selector.h"
#include "server/provenance/describe.h"
#include "server/store/executions.h"
#include "server/store/runs.h"

namespace buildml::server {
namespace {

std::string JobPosition(JobRef job) {
  return absl::StrFormat("job %020d %010d", Raw(job.run), job.index);
}

}  // namespace

absl::StatusOr<std::vector<BuildRef>> BuildsOfRun(Database& database, RunId run,
                                                  const std::string& selector) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadJobNames(database, run));
  std::vector<int> indices(names.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (!selector.empty()) {
    ASSIGN_OR_RETURN(indices, pipeline::SelectJobs(names, selector));
  }
  std::vector<BuildRef> builds;
  for (const int index : indices) {
    const JobRef job{.run = run, .index = index};
    ASSIGN_OR_RETURN(const records::JobRecord record, ReadJob(database, job));
    if (record.job().state() != v1::JOB_STATE_SUCCEEDED) continue;
    builds.push_back({JobPosition(job), ExecutionId{record.job().execution_id()}, job});
  }
  return builds;
}

absl::StatusOr<std::vector<BuildRef>> BuildsMentioning(Database& database,
                                                       const std::string& sha256) {
  std::vector<BuildRef> builds;
  RETURN_IF_ERROR(database.Query("SELECT id FROM executions WHERE instr(record, ?) ORDER BY id",
                                 {Blob{sha256}}, [&builds](const Row& row) {
                                   builds.push_back(
                                       {.position = absl::StrFormat("execution %020d", row.Int(0)),
                                        .execution = ExecutionId{row.Int(0)}});
                                   return absl::OkStatus();
                                 }));
  RETURN_IF_ERROR(database.Query(
      "SELECT run_id, position FROM jobs WHERE execution_id IS NULL AND instr(record, ?) "
      "ORDER BY run_id, position",
      {Blob{sha256}}, [&builds](const Row& row) {
        const JobRef job{.run = RunId{row.Int(0)}, .index = static_cast<int>(row.Int(1))};
        builds.push_back({.position = JobPosition(job), .job = job});
        return absl::OkStatus();
      }));
  return builds;
}

absl::StatusOr<provenance::Statement> ReadStatement(Database& database, const BuildRef& build) {
  if (build.execution == ExecutionId{}) {
    ASSIGN_OR_RETURN(const records::RunRecord run, ReadRun(database, build.job.run));
    ASSIGN_OR_RETURN(const records::RunPlan run_plan, ReadRunPlan(database, build.job.run));
    ASSIGN_OR_RETURN(const records::JobRecord job, ReadJob(database, build.job));
    return DescribeMirror(run.run(), run_plan, job);
  }
  ASSIGN_OR_RETURN(const records::ExecutionPlan plan, ReadExecutionPlan(database, build.execution));
  ASSIGN_OR_RETURN(const records::ExecutionRecord execution,
                   ReadExecution(database, build.execution));
  ASSIGN_OR_RETURN(const records::RunRecord run, ReadRun(database, RunId{plan.run_id()}));
  ASSIGN_OR_RETURN(const records::RunPlan run_plan, ReadRunPlan(database, RunId{plan.run_id()}));
  return DescribeBuild(run.run(), run_plan, plan, execution);
}

}  // namespace buildml::server
