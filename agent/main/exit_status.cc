#include "agent/main/exit_status.h"

#include "absl/strings/str_split.h"
#include "common/base/log.h"

namespace buildml::agent {

int Conclude(const absl::Status& status) {
  if (status.ok()) return 0;
  for (const absl::string_view line : absl::StrSplit(status.message(), '\n', absl::SkipEmpty())) {
    LogError(line);
  }
  const bool refused = absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
                       absl::IsUnavailable(status);
  return refused ? kRefused : kBadUsage;
}

}  // namespace buildml::agent
