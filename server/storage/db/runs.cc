#include "server/storage/db/runs.h"

#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/api/message_sizes.h"
#include "common/api/terms.h"
#include "server/scheduler/wheel_growth.h"
#include "server/storage/db/database.h"
#include "server/storage/db/shared_parts.h"
#include "server/storage/db/staged_jobs.h"
#include "server/storage/db/test_history.h"

namespace buildml::server {
namespace {

absl::Status NoSuchRun(RunId id) {
  return absl::NotFoundError(absl::StrCat("there is no run ", Raw(id)));
}

// The error for a run that has no row.
absl::Status MissingRun(Database& database, RunId id) {
  ASSIGN_OR_RETURN(const bool deleted, WasRunDeleted(database, id));
  if (!deleted) return NoSuchRun(id);
  return absl::NotFoundError(absl::StrCat("run ", Raw(id), " was deleted by retention"));
}

absl::StatusOr<std::vector<int>> Indices(Database& database, absl::string_view sql,
                                         SqlValues values) {
  std::vector<int> indices;
  RETURN_IF_ERROR(database.Query(sql, values, [&indices](const Row& row) {
    indices.push_back(static_cast<int>(row.Int(0)));
    return absl::OkStatus();
  }));
  return indices;
}

// Moves an execution's attempts to the end of the job's, and numbers them on from those.
void AddAttempts(records::ExecutionRecord& execution, bool expired, bool before_retry,
                 v1::Job& job) {
  for (v1::Attempt& attempt : *execution.mutable_attempts()) {
    if (before_retry && attempt.id() == execution.final_attempt_id()) {
      attempt.mutable_outcome()->mutable_outputs()->MergeFrom(execution.outcome().outputs());
      *attempt.mutable_outcome()->mutable_values() = execution.outcome().values();
    }
    attempt.set_number(job.attempts_size() + 1);
    attempt.set_expired(expired);
    for (v1::Attempt& helper : *attempt.mutable_helpers()) helper.set_expired(expired);
    attempt.set_before_retry(before_retry);
    *job.add_attempts() = std::move(attempt);
  }
}

absl::Status AddEarlierAttempts(Database& database, records::JobRecord& record) {
  std::vector<int64_t> ids(record.earlier_execution_ids().begin(),
                           record.earlier_execution_ids().end());
  // Skips the last earlier execution if it is also the current one: after a retry, a job can take
  // the same stored result again, or rejoin the same build.
  if (!ids.empty() && ids.back() == record.job().execution_id()) ids.pop_back();
  for (const int64_t id : ids) {
    RETURN_IF_ERROR(database.Query(
        "SELECT record, state = 'expired' FROM executions WHERE id = ?", {id},
        [&record](const Row& row) -> absl::Status {
          ASSIGN_OR_RETURN(auto execution, row.Parse<records::ExecutionRecord>(0));
          AddAttempts(execution, row.Int(1) != 0, /*before_retry=*/true, *record.mutable_job());
          return absl::OkStatus();
        }));
  }
  return absl::OkStatus();
}

// Gives a job that has ended, and has its outputs, the tests and the summary of its execution, and
// the reason why its growth was not checked.
absl::Status AddReports(Database& database, RunId run, const records::ExecutionRecord& execution,
                        records::JobRecord& record) {
  v1::Job& job = *record.mutable_job();
  if (record.has_growth_limit() && job.state() == v1::JOB_STATE_SUCCEEDED && job.reason().empty()) {
    job.set_reason(WhyGrowthIsUnchecked(record.growth_limit(), job.outputs(), run));
  }
  const v1::Outcome& outcome = execution.outcome();
  if (outcome.has_summary()) *job.mutable_summary() = outcome.summary();
  if (!outcome.has_tests()) return absl::OkStatus();
  *job.mutable_tests() = outcome.tests();
  return MarkKnownFlakyTests(database, ExecutionId{execution.id()}, *job.mutable_tests());
}

}  // namespace

absl::StatusOr<std::optional<v1::Run>> FindSubmission(Database& database,
                                                      const Idempotency& claim) {
  std::optional<v1::Run> found;
  RETURN_IF_ERROR(database.Query(
      "SELECT record, request_digest FROM run_plans JOIN runs ON id = run_id "
      "WHERE idempotency_key = ?",
      {claim.key}, [&](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(const auto record, row.Parse<records::RunRecord>(0));
        found = record.run();
        if (row.Text(1) == claim.request_digest) return absl::OkStatus();
        return absl::AlreadyExistsError(absl::StrCat(
            "the idempotency key started run ", record.run().id(), " from a different request"));
      }));
  return found;
}

absl::StatusOr<RunId> NextRunId(Database& database) {
  ASSIGN_OR_RETURN(const int64_t last_id,
                   database.Int("SELECT max(last_run, skipped_run, "
                                "coalesce((SELECT max(id) FROM runs), 0)) FROM retention_state"));
  return RunId{last_id + 1};
}

absl::Status ReserveRun(Database& database, const Packed& plan, const Idempotency& claim,
                        v1::Run& run) {
  if (run.id() != 0) {
    RETURN_IF_ERROR(EndStaging(database, RunId{run.id()}));
  } else {
    ASSIGN_OR_RETURN(const RunId id, NextRunId(database));
    run.set_id(Raw(id));
  }
  ASSIGN_OR_RETURN(
      const int64_t last_number,
      database.Int(
          "SELECT max(number) FROM ("
          "SELECT max(number) AS number FROM runs WHERE repository = ?1 AND pipeline = ?2 "
          "UNION ALL SELECT number FROM run_numbers WHERE repository = ?1 AND pipeline = ?2)",
          {run.repository(), run.pipeline()}));
  run.set_number(last_number + 1);
  ASSIGN_OR_RETURN(const int64_t base_id, KeepSharedPart(database, plan.base.get()));
  return database.Execute("INSERT INTO run_plans VALUES (?, nullif(?, ''), ?, ?, nullif(?, 0))",
                          {run.id(), claim.key, claim.request_digest, Blob{plan.bytes}, base_id});
}

absl::StatusOr<records::RunRecord> ReadRun(Database& database, RunId id) {
  absl::StatusOr<records::RunRecord> record = database.One<records::RunRecord>(
      "SELECT record FROM runs WHERE id = ? AND state >= 0", {Raw(id)}, NoSuchRun(id));
  if (absl::IsNotFound(record.status())) return MissingRun(database, id);
  return record;
}

absl::StatusOr<bool> WasRunDeleted(Database& database, RunId id) {
  ASSIGN_OR_RETURN(const int64_t deleted,
                   database.Int("SELECT ?1 BETWEEN 1 AND last_run AND NOT EXISTS "
                                "(SELECT 1 FROM runs WHERE id = ?1 AND state != ?2) "
                                "FROM retention_state",
                                {Raw(id), kRunBeingDeleted}));
  return deleted != 0;
}

absl::StatusOr<records::RunPlan> ReadRunPlan(Database& database, RunId id) {
  absl::StatusOr<records::RunPlan> plan = NoSuchRun(id);
  RETURN_IF_ERROR(database.Query(
      "SELECT base_id, plan FROM run_plans WHERE run_id = ?", {Raw(id)}, [&](const Row& row) {
        plan = SharedPartReader(database).UnpackAs<records::RunPlan>(row.Int(0), row.Text(1));
        return plan.status();
      }));
  return plan;
}

absl::StatusOr<Run> LoadRun(Database& database, RunId id) {
  ASSIGN_OR_RETURN(records::RunRecord record, ReadRun(database, id));
  ASSIGN_OR_RETURN(std::vector<records::JobRecord> jobs,
                   database.Messages<records::JobRecord>(
                       "SELECT record FROM jobs WHERE run_id = ? ORDER BY position", {Raw(id)}));
  return Run(std::move(record), std::move(jobs));
}

absl::StatusOr<std::vector<v1::Run>> ListRuns(Database& database, const v1::ListRunsRequest& filter,
                                              RunId before, int64_t most) {
  // Each meaning of a pipeline or a ref is a query of its own. With OR, SQLite would have to read
  // every match to sort them.
  std::vector<const char*> pipeline_tests = {" AND pipeline = ?4", " AND name = ?4"};
  if (filter.pipeline().empty()) pipeline_tests = {""};
  std::vector<std::string> refs = {filter.ref()};
  if (!filter.ref().empty() && !filter.ref().starts_with("refs/")) {
    refs = {"refs/heads/" + filter.ref(), "refs/tags/" + filter.ref()};
  }
  std::map<int64_t, v1::Run, std::greater<>> newest_first;
  for (const char* const pipeline_test : pipeline_tests) {
    // Only the filters that are set go into the SQL, so that SQLite can use the index for them.
    const std::string sql =
        absl::StrCat("SELECT record FROM runs WHERE id < ?1 AND state >= 0",
                     filter.repository().empty() ? "" : " AND repository = ?2",
                     filter.state() == v1::RUN_STATE_UNSPECIFIED ? "" : " AND state = ?3",
                     pipeline_test, filter.ref().empty() ? "" : " AND source_ref = ?5",
                     filter.event().empty() ? "" : " AND event = ?6", " ORDER BY id DESC LIMIT ?7");
    for (const std::string& ref : refs) {
      ASSIGN_OR_RETURN(
          std::vector<records::RunRecord> found,
          database.Messages<records::RunRecord>(
              sql, {Raw(before), filter.repository(), int64_t{filter.state()},
                    absl::StripPrefix(filter.pipeline(), "./"), ref, filter.event(), most}));
      for (records::RunRecord& record : found) {
        const int64_t id = record.run().id();
        newest_first[id] = std::move(*record.mutable_run());
      }
    }
  }
  std::vector<v1::Run> runs;
  for (auto& [id, run] : newest_first) {
    if (std::ssize(runs) == most) break;
    runs.push_back(std::move(run));
  }
  return runs;
}

absl::StatusOr<Pins> ReadPins(Database& database, RunId id) {
  Pins pins;
  SharedPartReader shared(database);
  RETURN_IF_ERROR(database.Query("SELECT name, base_id, value FROM run_pins WHERE run_id = ?",
                                 {Raw(id)}, [&](const Row& row) -> absl::Status {
                                   ASSIGN_OR_RETURN(pins[row.Text(0)],
                                                    shared.Unpack(row.Int(1), row.Text(2)));
                                   return absl::OkStatus();
                                 }));
  return pins;
}

absl::Status AddPins(Database& database, RunId id, const PackedPins& pins) {
  for (const auto& [name, value] : pins) {
    ASSIGN_OR_RETURN(const int64_t is_pinned,
                     database.Int("SELECT 1 FROM run_pins WHERE run_id = ? AND name = ?",
                                  {Raw(id), Blob{name}}));
    if (is_pinned != 0) continue;
    ASSIGN_OR_RETURN(const int64_t base_id, KeepSharedPart(database, value.base.get()));
    RETURN_IF_ERROR(database.Execute("INSERT INTO run_pins VALUES (?, ?, ?, nullif(?, 0))",
                                     {Raw(id), Blob{name}, Blob{value.bytes}, base_id}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ReadJobNames(Database& database, RunId id) {
  RETURN_IF_ERROR(ReadRun(database, id).status());
  return database.Texts("SELECT name FROM jobs WHERE run_id = ? ORDER BY position", {Raw(id)});
}

absl::StatusOr<std::vector<int>> ReadJobOrder(Database& database, RunId id) {
  ASSIGN_OR_RETURN(
      const int64_t has_grown,
      database.Int("SELECT count(*) FROM jobs WHERE run_id = ? AND name = ''", {Raw(id)}));
  if (has_grown == 0) {
    return Indices(database, "SELECT position FROM jobs WHERE run_id = ? ORDER BY position",
                   {Raw(id)});
  }
  ASSIGN_OR_RETURN(const Run run, LoadRun(database, id));
  return run.order();
}

absl::StatusOr<std::map<std::string, std::string>> ReadMatrices(Database& database, RunId id) {
  ASSIGN_OR_RETURN(const std::vector<records::JobRecord> replaced,
                   database.Messages<records::JobRecord>(
                       "SELECT record FROM jobs WHERE run_id = ? AND name = ''", {Raw(id)}));
  std::map<std::string, std::string> matrices;
  for (const records::JobRecord& record : replaced) {
    if (!record.matrix().empty()) matrices[record.job().name()] = record.matrix();
  }
  return matrices;
}

absl::StatusOr<records::JobRecord> ReadJob(Database& database, JobRef job) {
  absl::StatusOr<records::JobRecord> found = NoSuchRun(job.run);
  RETURN_IF_ERROR(database.Query(
      "SELECT jobs.record, executions.record, executions.state = 'expired' FROM jobs "
      "LEFT JOIN executions ON id = execution_id WHERE run_id = ? AND position = ?",
      {Raw(job.run), int64_t{job.index}}, [&](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(found, row.Parse<records::JobRecord>(0));
        ASSIGN_OR_RETURN(auto execution, row.Parse<records::ExecutionRecord>(1));
        RETURN_IF_ERROR(AddEarlierAttempts(database, *found));
        v1::Job& whole = *found->mutable_job();
        whole.set_expired(row.Int(2) != 0);
        AddAttempts(execution, whole.expired(), /*before_retry=*/false, whole);
        // A cancelled job shows no outputs, even if its build went on for other jobs.
        if (whole.state() == v1::JOB_STATE_SUCCEEDED || whole.state() == v1::JOB_STATE_FAILED) {
          // A job with `wait_for` has no execution, and keeps its outputs itself.
          if (whole.execution_id() != 0) {
            whole.mutable_outputs()->Swap(execution.mutable_outcome()->mutable_outputs());
          }
          whole.mutable_values()->swap(*execution.mutable_outcome()->mutable_values());
          const auto& images = execution.outcome().images();
          whole.mutable_images()->insert(images.begin(), images.end());
          RETURN_IF_ERROR(AddReports(database, job.run, execution, *found));
        }
        FitJob(whole);
        return absl::OkStatus();
      }));
  return found;
}

absl::StatusOr<std::vector<Subscriber>> ListSubscribers(Database& database, ExecutionId id) {
  std::vector<Subscriber> subscribers;
  RETURN_IF_ERROR(
      database.Query("SELECT jobs.record, runs.record FROM jobs JOIN runs ON runs.id = run_id "
                     "WHERE execution_id = ? ORDER BY run_id, position",
                     {Raw(id)}, [&subscribers](const Row& row) -> absl::Status {
                       ASSIGN_OR_RETURN(records::JobRecord job, row.Parse<records::JobRecord>(0));
                       if (HasEnded(job.job().state()) || !job.cancel_reason().empty())
                         return absl::OkStatus();
                       ASSIGN_OR_RETURN(records::RunRecord run, row.Parse<records::RunRecord>(1));
                       subscribers.push_back({std::move(run), std::move(job)});
                       return absl::OkStatus();
                     }));
  return subscribers;
}

absl::StatusOr<std::set<int>> ExpiredJobs(Database& database, RunId id) {
  ASSIGN_OR_RETURN(const std::vector<int> indices,
                   Indices(database,
                           "SELECT position FROM jobs CROSS JOIN executions ON id = execution_id "
                           "WHERE run_id = ? AND state = 'expired'",
                           {Raw(id)}));
  return std::set<int>(indices.begin(), indices.end());
}

absl::StatusOr<records::RunPlan> ReadEventPlan(Database& database, RunId id) {
  absl::StatusOr<records::RunPlan> plan = ReadRunPlan(database, id);
  if (!absl::IsNotFound(plan.status())) return plan;
  ASSIGN_OR_RETURN(const std::vector<records::RunPlan> kept,
                   database.Messages<records::RunPlan>(
                       "SELECT plan FROM last_runs WHERE run_id = ?", {Raw(id)}));
  return kept.empty() ? records::RunPlan() : kept.front();
}

absl::StatusOr<std::vector<records::RunRecord>> ListRunsOnRef(Database& database,
                                                              const std::string& repository,
                                                              const std::string& pipeline,
                                                              const std::string& ref,
                                                              int64_t most) {
  return database.Messages<records::RunRecord>(
      "SELECT record, id FROM runs WHERE repository = ?1 AND pipeline = ?2 AND ref = ?3 UNION ALL "
      "SELECT record, run_id FROM last_runs WHERE repository = ?1 AND pipeline = ?2 AND ref = ?3 "
      "ORDER BY 2 DESC LIMIT ?4",
      {repository, pipeline, ref, most});
}

}  // namespace buildml::server
