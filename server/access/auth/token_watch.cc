#include "server/access/auth/token_watch.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"

namespace buildml::server {

TokenWatch::TokenWatch() {
  task_.Start(absl::ZeroDuration(), [this] { return EndDueWatches(); });
}

std::shared_ptr<void> TokenWatch::Add(const Caller& caller, OnEnd on_end) {
  const absl::MutexLock lock(&mutex_);
  const auto entry = entries_.insert(
      entries_.end(),
      {.token = caller.stored_token(), .end = caller.expiry, .on_end = std::move(on_end)});
  if (caller.expiry < next_check_) task_.Request();
  return {&*entry, [this, entry](void*) {
            // Moves the entry to `removed`, so that it and whatever its callback owns are destroyed
            // after the lock is released.
            std::list<Entry> removed;
            const absl::MutexLock held(&mutex_);
            removed.splice(removed.end(), entries_, entry);
          }};
}

void TokenWatch::OnRevoked(TokenId token) {
  const absl::MutexLock lock(&mutex_);
  for (Entry& entry : entries_) entry.revoked = entry.revoked || entry.token == token;
  task_.Request();
}

absl::Duration TokenWatch::EndDueWatches() {
  const absl::Time now = absl::Now();
  absl::Time next = now + absl::Minutes(1);  // So that a step of the wall clock is soon noticed.
  std::vector<std::pair<OnEnd, absl::Status>> due;
  {
    const absl::MutexLock lock(&mutex_);
    for (Entry& entry : entries_) {
      if (entry.on_end == nullptr) continue;
      if (entry.revoked || entry.end <= now) {
        due.emplace_back(std::exchange(entry.on_end, nullptr),
                         entry.revoked ? RevokedError() : ExpiredError(entry.end));
      } else {
        next = std::min(next, entry.end);
      }
    }
    next_check_ = next;
  }
  for (const auto& [on_end, why] : due) on_end(why);
  return next - absl::Now();
}

absl::Status RevokedError() { return absl::UnauthenticatedError("the token has been revoked"); }

absl::Status ExpiredError(absl::Time expiry) {
  return absl::UnauthenticatedError(absl::StrCat(
      "the token expired at ", absl::FormatTime("%F %T UTC", expiry, absl::UTCTimeZone())));
}

}  // namespace buildml::server
