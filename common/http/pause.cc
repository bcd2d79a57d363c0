#include "common/http/pause.h"

#include <algorithm>
#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace buildml::http {
namespace {

constexpr char kPauseMark[] = "buildml/pause-until";
constexpr absl::Duration kLongestPause = absl::Hours(24);

std::optional<absl::Time> PauseInHeaders(const Reply& reply, absl::Time now) {
  int64_t seconds = 0;
  const std::string after = reply.Header("retry-after");
  if (absl::SimpleAtoi(after, &seconds)) return now + absl::Seconds(seconds);
  if (const std::optional<absl::Time> date = ParseDate(after)) return date;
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

std::optional<absl::Time> ParseDate(const std::string& text) {
  absl::Time date;
  if (!absl::ParseTime("%a, %d %b %Y %H:%M:%S GMT", text, &date, nullptr)) return std::nullopt;
  return date;
}

std::optional<absl::Time> AskedPause(const Reply& reply, absl::Time now) {
  const std::optional<absl::Time> asked = PauseInHeaders(reply, now);
  if (!asked) return std::nullopt;
  return std::min(*asked, now + kLongestPause);
}

absl::Status WithAskedPause(absl::Status error, const Reply& reply) {
  if (const std::optional<absl::Time> until = AskedPause(reply, absl::Now())) {
    error.SetPayload(kPauseMark, absl::Cord(absl::StrCat(absl::ToUnixMillis(*until))));
  }
  return error;
}

std::optional<absl::Time> AskedPause(const absl::Status& error) {
  const auto mark = error.GetPayload(kPauseMark);
  int64_t millis = 0;
  if (!mark || !absl::SimpleAtoi(std::string(*mark), &millis)) return std::nullopt;
  return absl::FromUnixMillis(millis);
}

}  // namespace buildml::http
