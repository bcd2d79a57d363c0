// Tells open streams when their token has stopped being good.

#ifndef SERVER_ACCESS_AUTH_TOKEN_WATCH_H_
#define SERVER_ACCESS_AUTH_TOKEN_WATCH_H_

#include <functional>
#include <list>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "server/access/auth/caller.h"

namespace buildml::server {

// Thread-safe.
class TokenWatch {
 public:
  using OnEnd = std::function<void(const absl::Status&)>;

  TokenWatch();

  // Calls `on_end` at most once, on the watch's own thread, when the caller's token is revoked or
  // expires. Dropping the handle ends the watch, but does not wait for a call that has begun.
  // Handles must not outlive this object.
  [[nodiscard]] std::shared_ptr<void> Add(const Caller& caller, OnEnd on_end);
  void OnRevoked(TokenId token);

 private:
  struct Entry {
    TokenId token{};
    absl::Time end;
    bool revoked = false;
    OnEnd on_end;
  };

  // Calls `on_end` for each watch whose token is revoked or has expired. Returns how long to wait
  // before the next check.
  absl::Duration EndDueWatches();

  absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_check_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  PeriodicTask task_;
};

absl::Status RevokedError();
absl::Status ExpiredError(absl::Time expiry);

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_TOKEN_WATCH_H_
