// Deletes old runs, with all that only they need, and old audit entries.

#ifndef SERVER_MAINTENANCE_HISTORY_RETENTION_H_
#define SERVER_MAINTENANCE_HISTORY_RETENTION_H_

#include <functional>

#include "server/maintenance/retention_settings.h"
#include "server/scheduler/types.h"
#include "server/storage/db/retention_state.h"

namespace buildml::server {

// Calls `visit` for each run past `after` that was created before `limit`, oldest first, until it
// returns false. No transaction is open during a call.
absl::Status ForEachRunBefore(
    Readers& readers, RunId after, absl::Time limit, absl::Time now,
    const std::function<absl::StatusOr<bool>(const records::RunRecord&)>& visit);

// Whether the run ended before `limit`.
bool EndedBefore(const v1::Run& run, absl::Time limit);

struct DeletedHistory {
  int64_t runs = 0;
  int64_t audit_entries = 0;
  // False if Prune was told to pause, and has more to do.
  bool finished = false;
};

// Not thread-safe.
class HistoryRetention {
 public:
  HistoryRetention(Readers& readers, WriteDatabase write)
      : readers_(readers), write_(std::move(write)) {}

  // Deletes what is too old. `pause` is asked between transactions, and the next call goes on from
  // where it said true.
  absl::StatusOr<DeletedHistory> Prune(const HistoryAges& ages, absl::Time now,
                                       const std::function<bool()>& pause);
  // Has the next Prune look again at the old runs that had to stay. That also happens once a day.
  void StartOver() { next_start_ = absl::InfinitePast(); }

 private:
  // Returns false if the run stays.
  absl::StatusOr<bool> BeginDeletion(const records::RunRecord& record);
  // Deletes the rows of the runs whose deletion has begun. Returns false if it was told to pause.
  absl::StatusOr<bool> FinishDeletions(const std::function<bool()>& pause);
  absl::Status ForgetGoneRefs();

  Readers& readers_;
  const WriteDatabase write_;
  // The runs up to this one have been looked at since the last start.
  RunId looked_at_{};
  absl::Time next_start_ = absl::InfinitePast();
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_HISTORY_RETENTION_H_
