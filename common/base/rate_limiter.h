// Limiting how often something happens, and telling a refused caller when to come back.

#ifndef COMMON_BASE_RATE_LIMITER_H_
#define COMMON_BASE_RATE_LIMITER_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace buildml {

// A token bucket for each key. A key may use a minute's allowance at once, and regains it evenly
// over a minute. Times are on any one clock that never goes back. Thread-safe.
class RateLimiter {
 public:
  // Keys past this many, of those that have yet to regain all, share one bucket.
  static constexpr size_t kMostKeys = 65536;

  // Zero: no limit.
  explicit RateLimiter(int per_minute);

  // Takes one from the key's allowance and returns zero. If there is none, takes nothing and
  // returns how long it is until there is.
  absl::Duration Take(const std::string& key, absl::Time now);
  // The result that Take would have.
  absl::Duration Wait(const std::string& key, absl::Time now) const;

 private:
  absl::Time FullAt(const std::string& key) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Duration WaitUntilOneIsLeft(absl::Time full_at, absl::Time now) const;

  const absl::Duration interval_;
  mutable absl::Mutex mutex_;
  // When each key will have its whole allowance again.
  absl::flat_hash_map<std::string, absl::Time> full_at_ ABSL_GUARDED_BY(mutex_);
  absl::Time shared_full_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time next_purge_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

// `wait` in whole seconds, rounded up, and at least 1.
int64_t SecondsToWait(absl::Duration wait);

// The kResourceExhausted for a call that did nothing, and may be repeated after `wait`. The time is
// the message's ending, "; try again in 3s", because gRPC lets a call that is refused ahead of its
// handler carry only a code and a message.
absl::Status TryAgainError(absl::string_view why, absl::Duration wait);
// The wait that a TryAgainError asks for. Nothing for any other status.
std::optional<absl::Duration> TryAgainAfter(const absl::Status& status);

}  // namespace buildml

#endif  // COMMON_BASE_RATE_LIMITER_H_
