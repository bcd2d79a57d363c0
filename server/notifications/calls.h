// The request that sends a notification, and what its reply asks for. No I/O.

#ifndef SERVER_NOTIFICATIONS_CALLS_H_
#define SERVER_NOTIFICATIONS_CALLS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "common/http/client.h"
#include "server/notifications/receivers.h"

namespace buildml::server {

// A webhook's request is signed as of `now`.
http::Request NotificationRequest(const Receiver& receiver, const v1::Notification& notification,
                                  const std::string& public_url, absl::Time now);

struct NotificationVerdict {
  // Empty if the receiver has taken the notification. It never holds the receiver's address.
  std::string error;
  // When to send the notification again; absent if there is no point.
  std::optional<absl::Time> retry;
  // The receiver must not be called before this.
  absl::Time pause = absl::InfinitePast();
};

// `failures` counts the earlier tries of the notification, which was first due at `queued`.
NotificationVerdict JudgeNotificationReply(const Receiver& receiver,
                                           const absl::StatusOr<http::Reply>& reply,
                                           int64_t failures, absl::Time queued, absl::Time now);

}  // namespace buildml::server

#endif  // SERVER_NOTIFICATIONS_CALLS_H_
