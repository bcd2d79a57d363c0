#include "server/maintenance/history_retention.h"

#include <algorithm>

#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/log.h"
#include "server/maintenance/statement_keeper.h"
#include "server/storage/db/kept_statements.h"
#include "server/storage/db/old_runs.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

// Calls `delete_some` until it finds nothing, and adds up what it deleted. Returns false if it was
// told to pause.
absl::StatusOr<bool> DeleteInSlices(const WriteDatabase& write,
                                    absl::StatusOr<int64_t> (*delete_some)(Database&, absl::Time),
                                    absl::Time limit, const std::function<bool()>& pause,
                                    int64_t& total) {
  for (int64_t deleted = 1; deleted > 0 && limit != absl::InfinitePast(); total += deleted) {
    if (pause()) return false;
    RETURN_IF_ERROR(write([&](Database& database) -> absl::Status {
      ASSIGN_OR_RETURN(deleted, delete_some(database, limit));
      return absl::OkStatus();
    }));
  }
  return true;
}

}  // namespace

absl::Status ForEachRunBefore(
    Readers& readers, RunId after, absl::Time limit, absl::Time now,
    const std::function<absl::StatusOr<bool>(const records::RunRecord&)>& visit) {
  while (true) {
    ASSIGN_OR_RETURN(const std::vector<records::RunRecord> page, readers.Get(ListRunsAfter, after));
    bool all_are_newer = true;
    for (const records::RunRecord& record : page) {
      const absl::Time created = FromProto(record.run().create_time());
      // Times rise with ids only roughly. A run from the future, as a wrong clock leaves, must not
      // hide the runs after it.
      all_are_newer = all_are_newer && created >= limit && created <= now + absl::Hours(24);
      if (created >= limit) continue;
      ASSIGN_OR_RETURN(const bool goes_on, visit(record));
      if (!goes_on) return absl::OkStatus();
    }
    if (all_are_newer) return absl::OkStatus();
    after = RunId{page.back().run().id()};
  }
}

bool EndedBefore(const v1::Run& run, absl::Time limit) {
  return HasEnded(run.state()) &&
         std::max(FromProto(run.create_time()), FromProto(run.end_time())) < limit;
}

absl::StatusOr<DeletedHistory> HistoryRetention::Prune(const HistoryAges& ages, absl::Time now,
                                                       const std::function<bool()>& pause) {
  DeletedHistory deleted;
  const absl::Time limit = LimitOf(ages.history, now);
  ASSIGN_OR_RETURN(deleted.finished, FinishDeletions(pause));
  if (!deleted.finished) return deleted;
  if (limit != absl::InfinitePast()) {
    const auto consider = [&](const records::RunRecord& record) -> absl::StatusOr<bool> {
      if (EndedBefore(record.run(), limit)) {
        ASSIGN_OR_RETURN(const bool begun, BeginDeletion(record));
        deleted.runs += begun ? 1 : 0;
        if (begun) {
          ASSIGN_OR_RETURN(deleted.finished, FinishDeletions(pause));
        }
      }
      looked_at_ = RunId{record.run().id()};
      deleted.finished = deleted.finished && !pause();
      return deleted.finished;
    };
    if (now >= next_start_) {
      RETURN_IF_ERROR(ForgetGoneRefs());
      looked_at_ = RunId{};
      next_start_ = now + std::min(ages.history, absl::Hours(24));
    }
    RETURN_IF_ERROR(ForEachRunBefore(readers_, looked_at_, limit, now, consider));
    // A look that takes long must reach the end before it starts over.
    if (!deleted.finished) {
      next_start_ = std::max(next_start_, now + absl::Minutes(1));
      return deleted;
    }
  }
  int64_t pipelines = 0;
  ASSIGN_OR_RETURN(deleted.finished,
                   DeleteInSlices(write_, DeleteSomeFailingPipelines, limit, pause, pipelines));
  if (!deleted.finished) return deleted;
  ASSIGN_OR_RETURN(deleted.finished,
                   DeleteInSlices(write_, DeleteSomeAuditEntries, LimitOf(ages.audit, now), pause,
                                  deleted.audit_entries));
  return deleted;
}

absl::StatusOr<bool> HistoryRetention::BeginDeletion(const records::RunRecord& record) {
  const RunId id{record.run().id()};
  bool begun = false;
  const auto begin = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const RunKeeper keeper, readers_.Get(FindRunKeeper, record.run()));
    if (keeper != RunKeeper::kNone) return absl::OkStatus();
    RETURN_IF_ERROR(KeepStatementsOf(readers_, write_, id));
    ASSIGN_OR_RETURN(const records::RunPlan plan, readers_.Get(ReadRunPlan, id));
    return write_([&](Database& database) -> absl::Status {
      ASSIGN_OR_RETURN(begun, BeginRunDeletion(database, record, plan));
      return absl::OkStatus();
    });
  };
  const absl::Status status = begin();
  // A run with a damaged or missing record stays, and does not hold up the runs after it.
  if (absl::IsDataLoss(status) || absl::IsNotFound(status)) {
    LogWarning("retention: run ", Raw(id), " stays: ", status.message());
    return false;
  }
  RETURN_IF_ERROR(status);
  return begun;
}

absl::StatusOr<bool> HistoryRetention::FinishDeletions(const std::function<bool()>& pause) {
  ASSIGN_OR_RETURN(const std::vector<RunId> runs, readers_.Get(ListRunsBeingDeleted));
  for (const RunId id : runs) {
    for (bool more = true; more;) {
      RETURN_IF_ERROR(write_([&](Database& database) -> absl::Status {
        ASSIGN_OR_RETURN(more, ContinueRunDeletion(database, id));
        return absl::OkStatus();
      }));
      if (more && pause()) return false;
    }
  }
  while (true) {
    ASSIGN_OR_RETURN(const bool any, readers_.Get(HasLooseStatements));
    if (!any) return true;
    RETURN_IF_ERROR(write_(DeleteSomeLooseStatements));
    if (pause()) return false;
  }
}

absl::Status HistoryRetention::ForgetGoneRefs() {
  constexpr size_t kAtOnce = 100;
  ASSIGN_OR_RETURN(const std::vector<RunId> gone, readers_.Get(ListLastRunsOfGoneRefs));
  for (size_t start = 0; start < gone.size(); start += kAtOnce) {
    RETURN_IF_ERROR(write_([&](Database& database) -> absl::Status {
      for (size_t i = start; i < std::min(start + kAtOnce, gone.size()); ++i) {
        RETURN_IF_ERROR(ForgetLastRun(database, gone[i]));
      }
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
