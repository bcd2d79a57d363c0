// Commit statuses in the database: the outbox of those to send, and the runs that each stands for.

#ifndef SERVER_STORAGE_DB_COMMIT_STATUSES_H_
#define SERVER_STORAGE_DB_COMMIT_STATUSES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/runs.pb.h"
#include "buildml/v1/triggers.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Puts a status in the outbox, in place of one with the same commit, name and `destination`. Does
// nothing if that one is identical.
absl::Status QueueStatus(Database& database, const std::string& repository,
                         const std::string& destination, int64_t delivery_id,
                         const v1::CommitStatus& status, absl::Time now);

absl::StatusOr<std::vector<v1::CommitStatus>> StatusesOfDelivery(Database& database,
                                                                 int64_t delivery_id);
absl::StatusOr<int64_t> CountUnsentStatuses(Database& database);
// Deletes some of the statuses queued before `limit`, except those still waiting to be sent.
// Returns whether more may be left.
absl::StatusOr<bool> PruneStatuses(Database& database, absl::Time limit);

struct QueuedStatus {
  int64_t id = 0;
  std::string repository;
  v1::CommitStatus status;
  absl::Time queued;
  absl::Time due;
  int64_t failures = 0;
};

// For each repository, the status that is due first.
absl::StatusOr<std::vector<QueuedStatus>> FirstStatuses(Database& database);
// Records a try at sending a status, which stays in the outbox only if `retry` is set. Does nothing
// if a newer state has taken its place.
absl::Status RecordStatusTry(Database& database, int64_t id, const std::string& error,
                             std::optional<absl::Time> retry);
absl::StatusOr<absl::Time> ReadStatusPause(Database& database, const std::string& account);
absl::Status SaveStatusPause(Database& database, const std::string& account, absl::Time until);

// The latest state of one run, or of one pipeline that could not start.
struct StatusSource {
  // The run's full ref, such as "refs/heads/main".
  std::string ref;
  bool is_fork = false;
  int64_t delivery_id = 0;
  v1::CommitStatus status;
};

// Stores the status of one variant of a run, and returns whether anything changed. An earlier
// delivery's run, such as one that is being superseded, never replaces a later one's.
absl::StatusOr<bool> SaveStatusSource(Database& database, const v1::Run& run, bool is_fork,
                                      const std::string& variant, const std::string& destination,
                                      const v1::CommitStatus& status);

// The sources with the commit and the name of `like`.
absl::StatusOr<std::vector<StatusSource>> ReadStatusSources(Database& database,
                                                            const std::string& repository,
                                                            const std::string& destination,
                                                            const v1::CommitStatus& like);

// Counts the sources with the run's commit and ref, and the name `context`.
absl::StatusOr<int64_t> CountStatusSources(Database& database, const v1::Run& run,
                                           const std::string& context);

// The statuses of `ref` that have the same commit and name as a status of another ref.
absl::StatusOr<std::vector<v1::CommitStatus>> ListSharedStatuses(Database& database,
                                                                 const std::string& repository,
                                                                 const std::string& ref);
absl::Status DeleteStatusSources(Database& database, const std::string& repository,
                                 const std::string& ref);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_COMMIT_STATUSES_H_
