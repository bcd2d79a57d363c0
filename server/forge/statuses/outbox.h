// The commit statuses that wait to be sent.

#ifndef SERVER_FORGE_STATUSES_OUTBOX_H_
#define SERVER_FORGE_STATUSES_OUTBOX_H_

#include <string>
#include <vector>

#include "buildml/v1/triggers.pb.h"
#include "server/main/server.h"

namespace buildml::server {

// To be notified once a status has been queued and committed.
inline constexpr char kOutboxTopic[] = "status outbox";

// Replaces the status with the same commit, name and `destination`, unless nothing has changed.
absl::Status QueueStatus(Database& database, const std::string& repository,
                         const std::string& destination, int64_t delivery_id,
                         const v1::CommitStatus& status, absl::Time now);

absl::StatusOr<std::vector<v1::CommitStatus>> StatusesOfDelivery(Database& database,
                                                                 int64_t delivery_id);
absl::StatusOr<int64_t> CountUnsentStatuses(Database& database);
// Forgets those queued before `limit` that no longer wait.
absl::Status PruneStatuses(Database& database, absl::Time limit);

// What follows is the sender's side.

struct QueuedStatus {
  int64_t id = 0;
  std::string repository;
  v1::CommitStatus status;
  absl::Time queued;
  absl::Time due;
  int64_t failures = 0;
};

// For each repository, the one that is due first.
absl::StatusOr<std::vector<QueuedStatus>> FirstStatuses(Database& database);
// Without `retry` it leaves the outbox. Does nothing if a newer state has taken its place.
absl::Status RecordStatusTry(Database& database, int64_t id, const std::string& error,
                             std::optional<absl::Time> retry);
absl::StatusOr<absl::Time> ReadStatusPause(Database& database, const std::string& account);
absl::Status SaveStatusPause(Database& database, const std::string& account, absl::Time until);

}  // namespace buildml::server

#endif  // SERVER_FORGE_STATUSES_OUTBOX_H_
