#include "common/base/rate_limiter.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace buildml {
namespace {

constexpr absl::string_view kTryAgainWords = "; try again in ";

}  // namespace

RateLimiter::RateLimiter(int per_minute)
    : interval_(per_minute > 0 ? absl::Minutes(1) / per_minute : absl::ZeroDuration()) {}

absl::Duration RateLimiter::Take(const std::string& key, absl::Time now) {
  if (interval_ == absl::ZeroDuration()) return absl::ZeroDuration();
  const absl::MutexLock lock(&mutex_);
  if (now >= next_purge_) {
    absl::erase_if(full_at_, [now](const auto& entry) { return entry.second <= now; });
    next_purge_ = now + absl::Seconds(1);
  }
  const absl::Time full_at = FullAt(key);
  const absl::Duration wait = WaitUntilOneIsLeft(full_at, now);
  if (wait > absl::ZeroDuration()) return wait;
  const bool has_own = full_at_.size() < kMostKeys || full_at_.contains(key);
  (has_own ? full_at_[key] : shared_full_at_) = std::max(full_at, now) + interval_;
  return wait;
}

absl::Duration RateLimiter::Wait(const std::string& key, absl::Time now) const {
  const absl::MutexLock lock(&mutex_);
  return WaitUntilOneIsLeft(FullAt(key), now);
}

absl::Time RateLimiter::FullAt(const std::string& key) const {
  if (const auto found = full_at_.find(key); found != full_at_.end()) return found->second;
  return full_at_.size() < kMostKeys ? absl::InfinitePast() : shared_full_at_;
}

absl::Duration RateLimiter::WaitUntilOneIsLeft(absl::Time full_at, absl::Time now) const {
  return std::max(full_at - now + interval_ - absl::Minutes(1), absl::ZeroDuration());
}

int64_t SecondsToWait(absl::Duration wait) {
  return std::max<int64_t>(absl::ToInt64Seconds(absl::Ceil(wait, absl::Seconds(1))), 1);
}

absl::Status TryAgainError(absl::string_view why, absl::Duration wait) {
  return absl::ResourceExhaustedError(absl::StrCat(why, kTryAgainWords, SecondsToWait(wait), "s"));
}

std::optional<absl::Duration> TryAgainAfter(const absl::Status& status) {
  absl::string_view text = status.message();
  const size_t start = text.rfind(kTryAgainWords);
  if (!absl::IsResourceExhausted(status) || start == absl::string_view::npos) return std::nullopt;
  text.remove_prefix(start + kTryAgainWords.size());
  int seconds = 0;
  if (!absl::ConsumeSuffix(&text, "s") || !absl::SimpleAtoi(text, &seconds) || seconds < 1) {
    return std::nullopt;
  }
  return absl::Seconds(seconds);
}

}  // namespace buildml
