#include "server/storage/db/baselines.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "server/scheduler/wheel_growth.h"
#include "server/storage/db/database.h"
#include "server/storage/db/executions.h"

namespace buildml::server {
namespace {

absl::StatusOr<records::GrowthLimit> BaselineOf(Database& database, int64_t run_id,
                                                ExecutionId build) {
  ASSIGN_OR_RETURN(const records::ExecutionRecord record, ReadExecution(database, build));
  records::GrowthLimit limit;
  limit.set_baseline_run_id(run_id);
  *limit.mutable_baseline() = WheelsAmong(record.outcome().outputs());
  return limit;
}

// An empty `ref` is any ref.
absl::StatusOr<records::GrowthLimit> LastProtectedBuild(Database& database, const v1::Run& run,
                                                        const std::string& job,
                                                        const std::string& ref) {
  const std::string sql = absl::StrCat(
      "SELECT id, jobs.record FROM runs CROSS JOIN jobs INDEXED BY jobs_by_name ON run_id = id "
      "WHERE repository = ?1 AND pipeline = ?2 AND scope = 'protected' ",
      ref.empty() ? "" : "AND ref = ?3 ",
      "AND jobs.name = ?4 AND id < ?5 AND id != ?6 ORDER BY id DESC LIMIT 1");
  for (int64_t before = std::numeric_limits<int64_t>::max();;) {
    int64_t found = 0;
    records::JobRecord record;
    RETURN_IF_ERROR(database.Query(sql,
                                   {run.repository(), run.pipeline(), ref, job, before, run.id()},
                                   [&](const Row& row) -> absl::Status {
                                     found = row.Int(0);
                                     ASSIGN_OR_RETURN(record, row.Parse<records::JobRecord>(1));
                                     return absl::OkStatus();
                                   }));
    if (found == 0) return records::GrowthLimit();
    before = found;
    const ExecutionId build{record.job().execution_id()};
    if (record.job().state() != v1::JOB_STATE_SUCCEEDED || build == ExecutionId{}) continue;
    ASSIGN_OR_RETURN(records::GrowthLimit limit, BaselineOf(database, found, build));
    if (!limit.baseline().empty()) return limit;
  }
}

}  // namespace

absl::StatusOr<records::GrowthLimit> FindBaseline(Database& database, const v1::Run& run,
                                                  const std::string& job,
                                                  const std::vector<std::string>& refs) {
  ASSIGN_OR_RETURN(
      const int64_t accepted,
      database.Int("SELECT execution_id FROM accepted_growth WHERE run_id = ? AND job = ?",
                   {run.id(), job}));
  if (accepted != 0) return BaselineOf(database, run.id(), ExecutionId{accepted});
  for (const std::string& ref : refs) {
    ASSIGN_OR_RETURN(records::GrowthLimit limit, LastProtectedBuild(database, run, job, ref));
    if (!limit.baseline().empty()) return limit;
  }
  return LastProtectedBuild(database, run, job, "");
}

absl::Status AcceptAsBaseline(Database& database, RunId run, const std::string& job,
                              ExecutionId build) {
  return database.Execute("INSERT OR REPLACE INTO accepted_growth VALUES (?, ?, ?)",
                          {Raw(run), job, Raw(build)});
}

}  // namespace buildml::server
