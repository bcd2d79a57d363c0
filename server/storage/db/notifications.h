// Notifications in the database: their outbox, and the failures that a recovery would follow.

#ifndef SERVER_STORAGE_DB_NOTIFICATIONS_H_
#define SERVER_STORAGE_DB_NOTIFICATIONS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/notifications.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Puts a notification in a receiver's outbox, unless one with its id has been there.
absl::Status QueueNotification(Database& database, const std::string& receiver,
                               const v1::Notification& notification, absl::Time now);

struct QueuedNotification {
  int64_t row = 0;
  v1::Notification notification;
  absl::Time queued;
  absl::Time due;
  int64_t failures = 0;
};

// The receiver's notification that is due first. One never overtakes an earlier one about the same
// pipeline and ref, so "recovered" cannot arrive before "failed".
absl::StatusOr<std::optional<QueuedNotification>> NextNotification(Database& database,
                                                                   const std::string& receiver);
// Records a try at sending a notification, which stays in the outbox only if `retry` is set.
absl::Status RecordNotificationTry(Database& database, int64_t row, const std::string& error,
                                   std::optional<absl::Time> retry, absl::Time now);
// Makes the unsent notifications of `receivers` due now, and deletes those of any other receiver.
absl::Status ResumeNotifications(Database& database, const std::vector<std::string>& receivers,
                                 absl::Time now);
// Deletes some of the notifications queued before `limit`, except those still waiting to be sent.
// Returns whether more may be left.
absl::StatusOr<bool> PruneNotifications(Database& database, absl::Time limit);

// The receiver with everything set but its format.
absl::StatusOr<v1::Receiver> ReadReceiverState(Database& database, const std::string& name);

struct NotificationBacklog {
  int64_t unsent = 0;
  // How long the oldest of them has waited.
  absl::Duration age;
  // Those that were given up in the last day.
  int64_t dropped = 0;
};
absl::StatusOr<NotificationBacklog> ReadNotificationBacklog(Database& database, absl::Time now);

// Notes that the run's pipeline fails on its ref, for its event. `variant` is equal for runs that
// do the same, and empty for a pipeline that could not start.
absl::Status MarkFailing(Database& database, const v1::Run& run, const std::string& variant);
// Forgets the failures that the success of `run` makes good, and says whether there were any. Those
// of a newer run stay.
absl::StatusOr<bool> ClearFailing(Database& database, const v1::Run& run,
                                  const std::string& variant);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_NOTIFICATIONS_H_
