// A notification as the body of a webhook, and as a message for Slack. No I/O.

#ifndef SERVER_NOTIFICATIONS_MESSAGES_H_
#define SERVER_NOTIFICATIONS_MESSAGES_H_

#include <string>

#include "buildml/v1/notifications.pb.h"

namespace buildml::server {

// Both are JSON, and link to the run's page under `public_url`.
std::string WebhookBody(const v1::Notification& notification, const std::string& public_url);
std::string SlackBody(const v1::Notification& notification, const std::string& public_url);

}  // namespace buildml::server

#endif  // SERVER_NOTIFICATIONS_MESSAGES_H_
