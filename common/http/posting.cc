#include "common/http/posting.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace buildml::http {
namespace {

constexpr absl::Duration kLongestBackOff = absl::Hours(1);
constexpr absl::Duration kLongestPause = absl::Hours(24);

std::optional<absl::Time> PauseInHeaders(const Reply& reply, absl::Time now) {
  int64_t seconds = 0;
  absl::Time date;
  const std::string after = reply.Header("retry-after");
  if (absl::SimpleAtoi(after, &seconds)) return now + absl::Seconds(seconds);
  if (absl::ParseTime("%a, %d %b %Y %H:%M:%S GMT", after, &date, nullptr)) return date;
  for (const char* prefix : {"x-ratelimit-", "ratelimit-"}) {
    if (reply.Header(absl::StrCat(prefix, "remaining")) == "0" &&
        absl::SimpleAtoi(reply.Header(absl::StrCat(prefix, "reset")), &seconds)) {
      // Adds a second, since the header's time is rounded down.
      return absl::FromUnixSeconds(seconds) + absl::Seconds(1);
    }
  }
  return std::nullopt;
}

}  // namespace

Request JsonPost(std::string url, const std::string& body) {
  return {.method = Request::Method::kPost,
          .url = std::move(url),
          .headers = {"Content-Type: application/json"},
          .open_body = [body]() -> absl::StatusOr<ByteSource> {
            return ByteSource([rest = body]() mutable -> absl::StatusOr<std::string> {
              return std::exchange(rest, "");
            });
          },
          .body_size = Bytes(std::ssize(body))};
}

absl::Duration BackOff(absl::Duration first, int64_t failures) {
  return std::min(first * (int64_t{1} << std::min<int64_t>(failures, 20)), kLongestBackOff);
}

std::optional<absl::Time> AskedPause(const Reply& reply, absl::Time now) {
  const std::optional<absl::Time> asked = PauseInHeaders(reply, now);
  if (!asked) return std::nullopt;
  return std::min(*asked, now + kLongestPause);
}

}  // namespace buildml::http
