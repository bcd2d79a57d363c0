// Empties the outbox into GitHub and GitLab, one call at a time and within their rate limits.

#ifndef SERVER_FORGE_STATUSES_SENDER_H_
#define SERVER_FORGE_STATUSES_SENDER_H_

#include <string>

#include "server/access/policy/vault.h"
#include "server/loop/background_worker.h"
#include "server/loop/loop.h"
#include "server/storage/db/commit_statuses.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Sends queued statuses on a thread of its own while it lives. The loop must have started.
class StatusSender {
 public:
  // `spacing` is the least time between two calls with one token.
  StatusSender(Readers& readers, Loop& loop, const Vault& vault, Notifier& notifier,
               std::string public_url, absl::Duration spacing);

 private:
  // Each returns the time at which it is next due.
  absl::StatusOr<absl::Time> SendDue();
  absl::StatusOr<absl::Time> SendIfDue(const QueuedStatus& queued);

  Readers& readers_;
  Loop& loop_;
  const Vault& vault_;
  const std::string public_url_;
  const absl::Duration spacing_;
  BackgroundWorker worker_;
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_STATUSES_SENDER_H_
