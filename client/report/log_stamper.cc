#include "client/report/log_stamper.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace buildml::client {

std::string LogStamper::Feed(const v1::ReadLogResponse& piece) {
  const absl::string_view data = piece.data();
  std::string text;
  std::string stamp;
  auto next = piece.times().begin();
  for (size_t start = 0; start < data.size();) {
    const size_t end = std::min(data.find('\n', start), data.size() - 1) + 1;
    for (; next != piece.times().end() &&
           next->offset() <= piece.offset() + static_cast<int64_t>(start);
         ++next) {
      stamp = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ ", absl::FromUnixMillis(next->unix_millis()),
                               absl::UTCTimeZone());
    }
    lacked_times_ = lacked_times_ || (starts_line_ && stamp.empty());
    absl::StrAppend(&text, starts_line_ ? stamp : "", data.substr(start, end - start));
    starts_line_ = data[end - 1] == '\n';
    start = end;
  }
  return text;
}

}  // namespace buildml::client
