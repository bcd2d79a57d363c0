#include "server/access/auth/token_watch.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"

namespace buildml::server {

TokenWatch::TokenWatch() : thread_([this] { Work(); }) {}

TokenWatch::~TokenWatch() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

std::shared_ptr<void> TokenWatch::Add(const Caller& caller, OnEnd on_end) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.insert(
      entries_.end(), {.token = caller.token, .end = caller.expiry, .on_end = std::move(on_end)});
  if (caller.expiry != absl::InfiniteFuture()) changed_.notify_one();
  return {&*entry, [this, entry](void*) {
            // What the callback owns is let go without the lock.
            std::list<Entry> removed;
            const std::scoped_lock held(mutex_);
            removed.splice(removed.end(), entries_, entry);
          }};
}

void TokenWatch::OnRevoked(TokenId token) {
  const std::scoped_lock lock(mutex_);
  for (Entry& entry : entries_) entry.revoked = entry.revoked || entry.token == token;
  changed_.notify_one();
}

void TokenWatch::Work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const absl::Time now = absl::Now();
    absl::Time next = now + absl::Hours(24);
    std::vector<std::pair<OnEnd, absl::Status>> due;
    for (Entry& entry : entries_) {
      if (entry.on_end == nullptr) continue;
      if (entry.revoked || entry.end <= now) {
        due.emplace_back(std::exchange(entry.on_end, nullptr),
                         entry.revoked ? RevokedError() : ExpiredError(entry.end));
      } else {
        next = std::min(next, entry.end);
      }
    }
    if (due.empty()) {
      changed_.wait_until(lock, absl::ToChronoTime(next));
      continue;
    }
    lock.unlock();
    for (const auto& [on_end, why] : due) on_end(why);
    due.clear();
    lock.lock();
  }
}

absl::Status RevokedError() { return absl::UnauthenticatedError("the token has been revoked"); }

absl::Status ExpiredError(absl::Time expiry) {
  return absl::UnauthenticatedError(absl::StrCat(
      "the token expired at ", absl::FormatTime("%F %T UTC", expiry, absl::UTCTimeZone())));
}

}  // namespace buildml::server
