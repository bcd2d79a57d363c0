#include "client/remote/reconnector.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/rate_limiter.h"
#include "common/base/status.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestPause = absl::Seconds(2);
// A call that fails after lasting this long restarts the `patience` timer, since it was being
// served. Shorter calls do not, or a server that accepts connections and refuses calls would be
// waited on for ever.
constexpr absl::Duration kSteady = absl::Seconds(5);

}  // namespace

absl::Status Reconnector::WaitOutLimits(const std::function<absl::Status()>& call,
                                        absl::Time deadline) const {
  absl::Duration waited;
  std::string told;
  while (true) {
    absl::Status status = call();
    const std::optional<absl::Duration> wait = TryAgainAfter(status);
    if (!wait) return status;
    if (waited + *wait > patience) return absl::AbortedError(status.message());
    if (now() >= deadline) return absl::DeadlineExceededError(status.message());
    const std::string limit(status.message().substr(0, status.message().rfind(';')));
    if (limit != std::exchange(told, limit)) {
      notify(absl::StrCat(limit, "; waiting ", HumanDuration(*wait), " to try again"));
    }
    RETURN_IF_ERROR(pause(std::min(*wait, deadline - now())));
    waited += *wait;
  }
}

absl::Status Reconnector::Persist(const std::function<absl::Status()>& call,
                                  absl::Time deadline) const {
  absl::Time give_up = absl::InfinitePast();
  absl::Duration delay;
  while (true) {
    const absl::Time start = now();
    absl::Status status = WaitOutLimits(call, deadline);
    if (!absl::IsUnavailable(status) || patience == absl::ZeroDuration()) return status;
    if (give_up == absl::InfinitePast() || now() - start >= kSteady) {
      give_up = now() + patience;
      delay = kFirstPause;
    }
    notify(absl::StrCat(status.message(), "; reconnecting"));
    do {
      if (now() >= deadline) return absl::DeadlineExceededError(status.message());
      if (now() >= give_up) {
        return absl::UnavailableError(
            absl::StrCat(status.message(), "; gave up after ", HumanDuration(patience)));
      }
      RETURN_IF_ERROR(pause(std::min(delay, std::min(deadline, give_up) - now())));
      delay = std::min(delay * 2, kLongestPause);
    } while (!reachable());
    notify("reconnected");
  }
}

}  // namespace buildml::client
