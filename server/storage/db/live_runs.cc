#include "server/storage/db/live_runs.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "server/footprint/outline.h"
#include "server/storage/db/database.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/shared_parts.h"
#include "server/storage/db/state.h"

namespace buildml::server {
namespace {

// A spec that was stored whole is kept so if it is no larger than this.
constexpr size_t kLargestWholeSpec = 256;

class LiveRunReader {
 public:
  LiveRunReader(Database& database, Bytes most, StoredState& state)
      : database_(database), parts_(database), most_(most), state_(state) {}

  absl::StatusOr<LiveRunSizes> Read() {
    RETURN_IF_ERROR(
        database_.Query("SELECT id FROM runs WHERE state IN (?, ?)",
                        {int64_t{v1::RUN_STATE_WAITING}, int64_t{v1::RUN_STATE_RUNNING}},
                        [this](const Row& row) { return AddRun(RunId{row.Int(0)}); }));
    RETURN_IF_ERROR(database_.Query(
        "SELECT plan, record, outline_id FROM executions JOIN execution_plans ON execution_id = id "
        "WHERE state = 'live'",
        {}, [this](const Row& row) { return AddExecution(row); }));
    return std::move(sizes_);
  }

 private:
  using Outline = std::shared_ptr<const v1::JobSpec>;

  // Counts `more`, and returns whether all still fits. If not, frees what has been read.
  bool Take(Bytes more) {
    total_ += more;
    if (total_ <= most_) return true;
    state_.runs.clear();
    state_.executions.clear();
    return false;
  }

  absl::Status AddRun(RunId id) {
    ASSIGN_OR_RETURN(Run run, LoadRun(database_, id));
    const LiveRunSize& size = sizes_[id] = {OwnerOf(run.record()), RunSize::Of(run)};
    if (Take(size.InUse())) state_.runs.push_back(std::move(run));
    return absl::OkStatus();
  }

  absl::Status AddExecution(const Row& row) {
    ASSIGN_OR_RETURN(auto plan, row.Parse<records::ExecutionPlan>(0));
    ASSIGN_OR_RETURN(auto record, row.Parse<records::ExecutionRecord>(1));
    const RunId run{plan.run_id()};
    std::shared_ptr<const records::ExecutionPlan> kept;
    if (const int64_t outline_id = row.Int(2); outline_id != 0) {
      ASSIGN_OR_RETURN(Outline outline, StoredOutline(outline_id, run));
      kept = JoinOutline(std::move(plan), std::move(outline));
    } else if (const size_t size = plan.spec().ByteSizeLong(); size > kLargestWholeSpec) {
      plan.set_spec_bytes(static_cast<int64_t>(size));
      const v1::JobSpec spec = OutlineOf(std::move(*plan.mutable_spec()));
      const auto [entry, is_new] = made_.try_emplace(Sha256Hex(SerializeInOrder(spec)));
      Outline outline = is_new ? Share(spec, run, entry->second) : entry->second.lock();
      kept = JoinOutline(HeadOf(std::move(plan)), std::move(outline));
    } else {
      kept = std::make_shared<records::ExecutionPlan>(std::move(plan));
    }
    if (Take(Bytes())) state_.executions.push_back({std::move(kept), std::move(record)});
    return absl::OkStatus();
  }

  // Null for an outline that has been freed because not all fits.
  absl::StatusOr<Outline> StoredOutline(int64_t id, RunId run) {
    const auto [entry, is_new] = stored_.try_emplace(id);
    if (!is_new) return entry->second.lock();
    ASSIGN_OR_RETURN(const absl::string_view bytes, parts_.Read(id));
    v1::JobSpec spec;
    if (!spec.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      return absl::DataLossError("the database holds a damaged record");
    }
    return Share(spec, run, entry->second);
  }

  Outline Share(const v1::JobSpec& spec, RunId run, std::weak_ptr<const v1::JobSpec>& shared) {
    Outline outline = std::make_shared<const v1::JobSpec>(spec);
    shared = outline;
    // An execution outlives its run only while a job of another run waits on it.
    if (const auto found = sizes_.find(run); found != sizes_.end()) {
      const Bytes memory = MemoryOfOutline(*outline);
      found->second.outlines += memory;
      total_ += memory;
    }
    return outline;
  }

  Database& database_;
  SharedPartReader parts_;
  const Bytes most_;
  StoredState& state_;
  LiveRunSizes sizes_;
  Bytes total_;
  absl::flat_hash_map<int64_t, std::weak_ptr<const v1::JobSpec>> stored_;
  // By digest, the outlines of the specs that were stored whole.
  absl::flat_hash_map<std::string, std::weak_ptr<const v1::JobSpec>> made_;
};

std::vector<RunId> ChooseRunsToCancel(const LiveRunSizes& sizes, Bytes most) {
  struct Owner {
    Bytes held;
    std::set<std::pair<Bytes, RunId>> runs;
  };
  std::map<std::string, Owner> owners;
  Bytes total;
  for (const auto& [id, size] : sizes) {
    owners[size.owner].held += size.InUse();
    owners[size.owner].runs.emplace(size.InUse(), id);
    total += size.InUse();
  }
  std::vector<RunId> chosen;
  while (total > most) {
    Owner& owner = std::ranges::max_element(owners, {}, [](const auto& entry) {
                     return entry.second.held;
                   })->second;
    const auto [size, id] = owner.runs.extract(std::prev(owner.runs.end())).value();
    owner.held -= size;
    total -= size;
    chosen.push_back(id);
  }
  return chosen;
}

// Ends a queued execution, or has one that is placed stopped, unless a job still waits on it.
absl::Status StopUnlessWanted(Database& database, ExecutionId id, absl::Time now) {
  ASSIGN_OR_RETURN(const auto jobs,
                   database.Messages<records::JobRecord>(
                       "SELECT record FROM jobs WHERE execution_id = ?", {Raw(id)}));
  const auto has_ended = [](const records::JobRecord& job) { return HasEnded(job.job().state()); };
  if (!std::ranges::all_of(jobs, has_ended)) return absl::OkStatus();
  Execution execution;
  ASSIGN_OR_RETURN(execution.record, ReadExecution(database, id));
  if (execution.ended()) return absl::OkStatus();
  if (execution.placed()) {
    execution.record.set_stopping(true);
  } else {
    *execution.record.mutable_outcome() = Failure(v1::FAILURE_KIND_CANCELLED, "cancelled");
    *execution.record.mutable_end_time() = ToProto(now);
  }
  ASSIGN_OR_RETURN(records::ExecutionPlan plan, ReadExecutionPlan(database, id));
  Changes changes;
  changes.executions.push_back(
      {std::make_shared<records::ExecutionPlan>(std::move(plan)), std::move(execution.record)});
  return SaveChanges(database, changes, now);
}

absl::StatusOr<records::RunRecord> CancelStoredRun(Database& database, RunId id,
                                                   const std::string& reason, absl::Time now) {
  ASSIGN_OR_RETURN(Run run, LoadRun(database, id));
  run.Edit().set_cancel_reason(reason);
  std::set<ExecutionId> executions;
  // The last job goes first, so that none is skipped because a job that it needs was cancelled.
  for (int rank = run.size() - 1; rank >= 0; --rank) {
    const int index = run.order()[rank];
    if (HasEnded(run.state(index))) continue;
    executions.insert(ExecutionId{run.job(index).job().execution_id()});
    run.EndJob(index, v1::JOB_STATE_CANCELLED, "the server had no memory for its run", now);
  }
  executions.erase(ExecutionId{});
  Changes changes;
  run.TakeChanges(changes);
  RETURN_IF_ERROR(SaveChanges(database, changes, now));
  for (const ExecutionId execution : executions) {
    RETURN_IF_ERROR(StopUnlessWanted(database, execution, now));
  }
  return run.record();
}

}  // namespace

absl::StatusOr<LiveRunSizes> ReadLiveRuns(Database& database, Bytes most, StoredState& state) {
  return LiveRunReader(database, most, state).Read();
}

absl::StatusOr<std::vector<records::RunRecord>> CancelRunsOver(Database& database,
                                                               const LiveRunSizes& sizes,
                                                               Bytes most, absl::Time now) {
  const std::string reason =
      absl::StrCat("the live runs needed more than ", FormatBytes(most),
                   " of memory when the server started (limits.run_memory); retry it later");
  std::vector<records::RunRecord> cancelled;
  for (const RunId id : ChooseRunsToCancel(sizes, most)) {
    ASSIGN_OR_RETURN(cancelled.emplace_back(), CancelStoredRun(database, id, reason, now));
  }
  return cancelled;
}

}  // namespace buildml::server
