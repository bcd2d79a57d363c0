#include "agent/setup/retry.h"

#include "agent/logic/backoff.h"
#include "common/base/log.h"

namespace buildml::agent {

bool IsOutage(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsAborted(status) || absl::IsCancelled(status) ||
         absl::IsDeadlineExceeded(status) || absl::IsUnauthenticated(status);
}

absl::Status Retry(const Interrupt& stop, const std::function<absl::Status()>& call,
                   const std::function<bool(const absl::Status&)>& is_temporary) {
  int doubtful_left = 3;
  Backoff backoff;
  for (bool first = true; !stop.raised(); first = false) {
    absl::Status status = call();
    const bool doubtful =
        absl::IsUnknown(status) || absl::IsInternal(status) || absl::IsDataLoss(status);
    if (status.ok() || (!is_temporary(status) && (!doubtful || doubtful_left-- == 0))) {
      return status;
    }
    if (first && !stop.raised()) LogWarning("a transfer will be retried: ", status.message());
    stop.Sleep(backoff.Next());
  }
  return stop.Check();
}

}  // namespace buildml::agent
