// Turning the changes of runs into notifications. They are queued in the transaction that makes
// them true, so none is lost.

#ifndef SERVER_NOTIFICATIONS_REPORTS_H_
#define SERVER_NOTIFICATIONS_REPORTS_H_

#include "server/loop/loop_context.h"
#include "server/loop/notifier.h"
#include "server/notifications/receivers.h"

namespace buildml::server {

// To be notified once a notification has been queued and committed.
inline constexpr char kNotificationsTopic[] = "notification outbox";

// Queues the notifications that follow from the scheduler's changes. Its arguments must outlive it.
LoopObserver NotificationObserver(const Receivers& receivers, Notifier& notifier);

// Queues the notifications that follow from one changed run. `changed` has the indices of the jobs
// that have changed.
absl::Status QueueRunNotifications(Database& database, const Receivers& receivers, const Run& run,
                                   const std::vector<int>& changed, absl::Time now);

// Queues the failure of a pipeline that could not start. `run` has the fields that its run would
// have had, and the reason.
absl::Status QueueFailedStart(Database& database, const Receivers& receivers, const v1::Run& run,
                              absl::Time now);

}  // namespace buildml::server

#endif  // SERVER_NOTIFICATIONS_REPORTS_H_
