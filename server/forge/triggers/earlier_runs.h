// The earlier runs of a pipeline, which decide whether an event needs a new run.

#ifndef SERVER_FORGE_TRIGGERS_EARLIER_RUNS_H_
#define SERVER_FORGE_TRIGGERS_EARLIER_RUNS_H_

#include <optional>
#include <string>
#include <vector>

#include "server/forge/triggers/commits.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The recent runs of one pipeline on the ref of one delivery, which it borrows.
class EarlierRuns {
 public:
  static absl::StatusOr<EarlierRuns> Read(Database& database, const v1::Delivery& delivery,
                                          const std::string& pipeline);

  // The run that this very delivery started, before a restart or a retry.
  std::optional<int64_t> Own() const;
  // The latest run, if its commit comes after the delivery's. A new run would count as newer than
  // it, and so would cancel it and move its tags back.
  absl::StatusOr<std::optional<int64_t>> Newer(const EventCommit& at) const;
  // The run that the same push, pull request or merge group started through another delivery, as
  // from polling. `kind` and `is_fork` are those that a new run would have.
  absl::StatusOr<std::optional<int64_t>> Twin(Database& database, v1::EventKind kind,
                                              bool is_fork) const;
  // Whether there is a run of this kind of event at the delivery's commit.
  bool HasRunOf(v1::EventKind kind) const;
  // The last run of the delivery's schedule, if that was at the same commit.
  absl::StatusOr<std::optional<int64_t>> Unchanged(Database& database) const;

 private:
  explicit EarlierRuns(const v1::Delivery& delivery) : delivery_(&delivery) {}

  const v1::Delivery* delivery_;
  std::vector<records::RunRecord> runs_;  // Newest first.
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_EARLIER_RUNS_H_
