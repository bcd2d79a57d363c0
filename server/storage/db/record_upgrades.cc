#include "server/storage/db/record_upgrades.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "buildml/store/v1/records.pb.h"
#include "buildml/v1/repos.pb.h"
#include "buildml/v1/secrets.pb.h"
#include "common/base/digest.h"
#include "server/storage/db/database.h"
#include "server/storage/db/subjects.h"

namespace buildml::server {
namespace {

// Makes explicit the rights that format 6 gave a repository by default. Fork builds stay off, and
// the pool "*" does not include pools that other repositories reserve.
std::optional<std::string> RepoInFormat7(const std::string& record) {
  v1::Repo repo;
  if (!repo.ParseFromString(record)) return std::nullopt;
  v1::Grants grants;
  grants.set_privileged(v1::REACH_PROTECTED);
  grants.set_host_network(v1::REACH_PROTECTED);
  grants.set_devices(v1::REACH_PROTECTED);
  grants.set_host_jobs(v1::REACH_PROTECTED);
  grants.set_engine(v1::REACH_PROTECTED);
  grants.MergeFrom(repo.grants());
  *repo.mutable_grants() = grants;
  if (repo.protected_pools().empty()) repo.add_protected_pools("*");
  repo.set_shared_credentials(true);
  return repo.SerializeAsString();
}

std::optional<std::string> SecretInFormat7(const std::string& record) {
  v1::Secret secret;
  if (!secret.ParseFromString(record)) return std::nullopt;
  secret.set_revision(RandomHex(8));
  return secret.SerializeAsString();
}

// The functions for format 9 go through the whole history, so they leave a damaged record as it is:
// one old build must not keep the server from starting.

std::optional<std::string> KeyPartsInFormat9(const std::string& record) {
  store::v1::ExecutionPlan plan;
  store::v1::KeyParts parts;
  if (plan.ParseFromString(record)) parts.mutable_parts()->Swap(plan.mutable_parts());
  return parts.SerializeAsString();
}

std::optional<std::string> PlanInFormat9(const std::string& record) {
  store::v1::ExecutionPlan plan;
  if (!plan.ParseFromString(record)) return record;
  plan.clear_parts();
  return plan.SerializeAsString();
}

std::optional<std::string> JobInFormat9(const std::string& record) {
  store::v1::JobRecord job;
  if (!job.ParseFromString(record)) return record;
  job.set_skipped_by_if(job.job().state() == v1::JOB_STATE_SKIPPED &&
                        job.job().reason() == "its \"if\" is false");
  return job.SerializeAsString();
}

std::optional<std::string> ExecutionInFormat9(const std::string& record) {
  store::v1::ExecutionRecord execution;
  if (!execution.ParseFromString(record)) return record;
  for (const v1::Attempt& attempt : execution.attempts()) {
    if (attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST &&
        attempt.outcome().message().ends_with("; that agent is no longer known")) {
      execution.add_disowned_attempt_ids(attempt.id());
    }
  }
  return execution.SerializeAsString();
}

// A damaged record gives an empty run.
v1::Run RunIn(const std::string& record) {
  store::v1::RunRecord parsed;
  return parsed.ParseFromString(record) ? parsed.run() : v1::Run();
}

std::optional<std::string> NameOfRun(const std::string& record) { return RunIn(record).name(); }
std::optional<std::string> RefOfRun(const std::string& record) { return RunIn(record).ref(); }
std::optional<std::string> ScopeOfRun(const std::string& record) { return RunIn(record).scope(); }

std::optional<std::string> EventOfRun(const std::string& record) {
  const v1::Run run = RunIn(record);
  return run.event().empty() ? "manual" : run.event();
}

// A record's SubjectKeys as a JSON list. A damaged record has none.
template <typename Record>
std::optional<std::string> SubjectsOf(const std::string& bytes) {
  Record record;
  if (!record.ParseFromString(bytes)) return "[]";
  const std::vector<std::string> keys = SubjectKeys(record);
  return keys.empty() ? "[]" : absl::StrCat("[\"", absl::StrJoin(keys, "\",\""), "\"]");
}

// Empty unless the run has been retried.
std::optional<std::string> RetryOfRun(const std::string& record) {
  return RunIn(record).attempt() > 1 ? "retried" : "";
}

// A JSON list of ids.
std::optional<std::string> EarlierExecutionsOfJob(const std::string& record) {
  store::v1::JobRecord job;
  if (!job.ParseFromString(record)) return "[]";
  return "[" + absl::StrJoin(job.earlier_execution_ids(), ",") + "]";
}

}  // namespace

absl::Status DefineRecordUpgrades(Database& database) {
  RETURN_IF_ERROR(
      database.DefineFunction("subjects_of_execution", SubjectsOf<store::v1::ExecutionRecord>));
  RETURN_IF_ERROR(database.DefineFunction("subjects_of_job", SubjectsOf<store::v1::JobRecord>));
  RETURN_IF_ERROR(database.DefineFunction("name_of_run", NameOfRun));
  RETURN_IF_ERROR(database.DefineFunction("ref_of_run", RefOfRun));
  RETURN_IF_ERROR(database.DefineFunction("scope_of_run", ScopeOfRun));
  RETURN_IF_ERROR(database.DefineFunction("event_of_run", EventOfRun));
  RETURN_IF_ERROR(database.DefineFunction("retry_of_run", RetryOfRun));
  RETURN_IF_ERROR(database.DefineFunction("earlier_executions_of_job", EarlierExecutionsOfJob));
  RETURN_IF_ERROR(database.DefineFunction("repo_in_format_7", RepoInFormat7));
  RETURN_IF_ERROR(database.DefineFunction("secret_in_format_7", SecretInFormat7));
  RETURN_IF_ERROR(database.DefineFunction("key_parts_in_format_9", KeyPartsInFormat9));
  RETURN_IF_ERROR(database.DefineFunction("plan_in_format_9", PlanInFormat9));
  RETURN_IF_ERROR(database.DefineFunction("job_in_format_9", JobInFormat9));
  return database.DefineFunction("execution_in_format_9", ExecutionInFormat9);
}

}  // namespace buildml::server
