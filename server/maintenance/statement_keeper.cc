#include "server/maintenance/statement_keeper.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "common/api/terms.h"
#include "server/provenance/builds.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/kept_statements.h"
#include "server/storage/db/old_runs.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

constexpr size_t kKeptRowsAtOnce = 100;

absl::StatusOr<bool> BuildSucceeded(Database& database, ExecutionId id) {
  const absl::StatusOr<records::ExecutionRecord> record = ReadExecution(database, id);
  if (absl::IsNotFound(record.status())) return false;
  RETURN_IF_ERROR(record.status());
  return record->has_outcome() && Succeeded(record->outcome());
}

// Whether the job's latest try has published a file or moved a tag, or may have: one that was
// stopped on the way has no record of what it had done.
absl::StatusOr<bool> MayHaveReleased(Database& database, const records::JobRecord& record) {
  const v1::Job& job = record.job();
  if (std::ranges::any_of(job.tags(), &v1::TagMove::moved) ||
      !std::ranges::all_of(job.publications(), &v1::Publication::dry_run)) {
    return true;
  }
  if (job.state() != v1::JOB_STATE_FAILED && job.state() != v1::JOB_STATE_CANCELLED) return false;
  const records::Release& release = record.release();
  if (release.has_publish()) return !release.publish().dry_run();
  const auto has_tags = [](const records::ImageRelease& image) { return !image.tags().empty(); };
  if (release.dry_run() || !std::ranges::any_of(release.images(), has_tags)) return false;
  if (job.execution_id() == 0) return true;
  return BuildSucceeded(database, ExecutionId{job.execution_id()});
}

// The same for a try before a retry, which clears the job's record of it.
absl::StatusOr<bool> MayHaveReleasedBefore(Database& database, const records::RunPlan& plan,
                                           const records::JobRecord& record) {
  if (!record.release_group().empty()) return !plan.dry_run();
  if (plan.pushes_nothing()) return false;
  for (const int64_t id : record.earlier_execution_ids()) {
    const absl::StatusOr<records::ExecutionRecord> earlier =
        ReadExecution(database, ExecutionId{id});
    if (!absl::IsNotFound(earlier.status())) RETURN_IF_ERROR(earlier.status());
    if (earlier.ok() && !earlier->outcome().images().empty()) return true;
  }
  return record.mirrors();
}

absl::StatusOr<std::vector<JobRef>> ListReleasingJobs(Database& database, RunId id) {
  ASSIGN_OR_RETURN(const Run run, LoadRun(database, id));
  ASSIGN_OR_RETURN(const records::RunPlan plan, ReadRunPlan(database, id));
  const bool was_retried = run.run().attempt() > 1;
  std::vector<JobRef> jobs;
  for (int index = 0; index < run.size(); ++index) {
    ASSIGN_OR_RETURN(bool released, MayHaveReleased(database, run.job(index)));
    if (!released && was_retried) {
      ASSIGN_OR_RETURN(released, MayHaveReleasedBefore(database, plan, run.job(index)));
    }
    if (released) jobs.push_back({id, index});
  }
  if (jobs.empty() || !was_retried) return jobs;
  // A retry replaces the cells of a computed matrix, and no job then names those that it needed.
  for (int index = 0; index < run.size(); ++index) {
    if (run.job(index).job().replaced()) jobs.push_back({id, index});
  }
  return jobs;
}

// The statements that one leads to: a job's builds or, for a build and for a job that has none, the
// jobs that it needs.
absl::StatusOr<std::vector<StatementKey>> StatementsBehind(Database& database,
                                                           const StatementKey& key) {
  const bool is_build = key.execution != ExecutionId{};
  JobRef job = key.job;
  if (is_build) {
    ASSIGN_OR_RETURN(job, JobOfExecution(database, key.execution));
  }
  ASSIGN_OR_RETURN(const records::JobRecord record, ReadJob(database, job));
  std::set<int64_t> builds;
  if (!is_build) {
    builds.insert(record.earlier_execution_ids().begin(), record.earlier_execution_ids().end());
    if (record.job().execution_id() != 0) builds.insert(record.job().execution_id());
  }
  std::vector<StatementKey> behind;
  for (const int64_t id : builds) {
    ASSIGN_OR_RETURN(const bool succeeded, BuildSucceeded(database, ExecutionId{id}));
    if (succeeded) behind.push_back({.execution = ExecutionId{id}});
  }
  if (!behind.empty()) return behind;
  for (const int need : record.needs()) behind.push_back({.job = {job.run, need}});
  return behind;
}

class StatementKeeper {
 public:
  StatementKeeper(Readers& readers, const WriteDatabase& write)
      : readers_(readers), write_(write) {}

  // Stores a statement after all that are behind it, so that a complete one needs no second look.
  // The stack is explicit, since a chain of needs can be as long as a run.
  absl::Status Keep(const StatementKey& root) {
    RETURN_IF_ERROR(Enter(root));
    while (!path_.empty()) {
      Visit& visit = path_.back();
      if (visit.next < visit.behind.size()) {
        RETURN_IF_ERROR(Enter(StatementKey(visit.behind[visit.next++])));
        continue;
      }
      RETURN_IF_ERROR(Store(visit));
      path_.pop_back();
    }
    return absl::OkStatus();
  }

  absl::Status Add(std::function<absl::Status(Database&)> change) {
    changes_.push_back(std::move(change));
    return changes_.size() < kKeptRowsAtOnce ? absl::OkStatus() : Flush();
  }

  absl::Status Flush() {
    if (changes_.empty()) return absl::OkStatus();
    const auto changes = std::exchange(changes_, {});
    return write_([&changes](Database& database) -> absl::Status {
      for (const auto& change : changes) RETURN_IF_ERROR(change(database));
      return absl::OkStatus();
    });
  }

 private:
  struct Visit {
    StatementKey key;
    std::vector<StatementKey> behind;
    size_t next = 0;
  };

  absl::Status Enter(const StatementKey& key) {
    if (!entered_.insert(key).second) return absl::OkStatus();
    return readers_.Read([&](Database& database) -> absl::Status {
      // A build's statement never changes, but a job's does when its run is retried.
      if (key.execution != ExecutionId{}) {
        ASSIGN_OR_RETURN(const auto kept, ReadKeptStatement(database, key));
        if (kept) {
          stored_.insert(key);
          return absl::OkStatus();
        }
      }
      ASSIGN_OR_RETURN(std::vector<StatementKey> behind, StatementsBehind(database, key));
      path_.push_back({key, std::move(behind)});
      return absl::OkStatus();
    });
  }

  absl::Status Store(const Visit& visit) {
    const StatementKey key = visit.key;
    ASSIGN_OR_RETURN(
        const provenance::Statement statement,
        readers_.Get(ReadStatement, BuildRef{.execution = key.execution, .job = key.job}));
    const std::string content = statement.subjects.empty() ? "" : provenance::Encode(statement);
    RETURN_IF_ERROR(Add(
        [key, content](Database& database) { return SaveKeptStatement(database, key, content); }));
    for (const provenance::Resource& subject : statement.subjects) {
      RETURN_IF_ERROR(Add([key, digest = subject.digest](Database& database) {
        return AddKeptSubject(database, key, digest);
      }));
    }
    for (const StatementKey& need : visit.behind) {
      // Two pipelines can need each other's builds. The need that would close a circle is left out.
      if (!stored_.contains(need)) continue;
      RETURN_IF_ERROR(
          Add([key, need](Database& database) { return AddKeptNeed(database, key, need); }));
    }
    stored_.insert(key);
    return Add([key](Database& database) { return CompleteKeptStatement(database, key); });
  }

  Readers& readers_;
  const WriteDatabase& write_;
  std::set<StatementKey> entered_;
  std::set<StatementKey> stored_;
  std::vector<Visit> path_;
  std::vector<std::function<absl::Status(Database&)>> changes_;
};

}  // namespace

absl::Status KeepStatementsOf(Readers& readers, const WriteDatabase& write, RunId run) {
  StatementKeeper keeper(readers, write);
  ASSIGN_OR_RETURN(const std::vector<JobRef> releasing, readers.Get(ListReleasingJobs, run));
  for (const JobRef job : releasing) {
    RETURN_IF_ERROR(keeper.Keep({.job = job}));
    RETURN_IF_ERROR(keeper.Add(
        [job](Database& database) { return MarkStatementReleased(database, {.job = job}); }));
  }
  ASSIGN_OR_RETURN(const std::vector<ExecutionId> used, readers.Get(ExecutionsUsedElsewhere, run));
  for (const ExecutionId id : used) {
    ASSIGN_OR_RETURN(const bool succeeded, readers.Get(BuildSucceeded, id));
    if (succeeded) RETURN_IF_ERROR(keeper.Keep({.execution = id}));
  }
  return keeper.Flush();
}

}  // namespace buildml::server
