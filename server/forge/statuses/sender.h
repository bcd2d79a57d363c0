// Empties the outbox into GitHub and GitLab, one call at a time and within their rate limits.

#ifndef SERVER_FORGE_STATUSES_SENDER_H_
#define SERVER_FORGE_STATUSES_SENDER_H_

#include <string>

#include "server/forge/statuses/outbox.h"
#include "server/loop/background_worker.h"

namespace buildml::server {

// Works on a thread of its own while it lives. The core must have started, and must outlive it.
class StatusSender {
 public:
  // `spacing` is the least time between two calls with one token.
  StatusSender(Core& core, std::string public_url, absl::Duration spacing);

 private:
  // These give the time of their next call.
  absl::StatusOr<absl::Time> SendDue();
  absl::StatusOr<absl::Time> SendIfDue(const QueuedStatus& queued);

  Core& core_;
  const std::string public_url_;
  const absl::Duration spacing_;
  BackgroundWorker worker_;
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_STATUSES_SENDER_H_
