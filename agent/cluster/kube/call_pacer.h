// The controller's own limit on its calls to the API server.

#ifndef AGENT_CLUSTER_KUBE_CALL_PACER_H_
#define AGENT_CLUSTER_KUBE_CALL_PACER_H_

#include <algorithm>

#include "absl/time/time.h"

namespace buildml::agent::kube {

// A token bucket that holds one second's calls. Not thread-safe.
class CallPacer {
 public:
  explicit CallPacer(int per_second) : interval_(absl::Seconds(1) / per_second) {}

  // Counts one call, and returns when it may be made.
  absl::Time Reserve(absl::Time now) {
    full_at_ = std::max(full_at_, now) + interval_;
    return std::max(now, full_at_ - absl::Seconds(1));
  }

  // Lets no call be made before `until`, and empties the bucket so that no burst follows.
  void Pause(absl::Time until) {
    paused_until_ = std::max(paused_until_, until);
    full_at_ = std::max(full_at_, until + absl::Seconds(1) - interval_);
  }
  absl::Time paused_until() const { return paused_until_; }

 private:
  const absl::Duration interval_;
  absl::Time full_at_ = absl::InfinitePast();
  absl::Time paused_until_ = absl::InfinitePast();
};

}  // namespace buildml::agent::kube

#endif  // AGENT_CLUSTER_KUBE_CALL_PACER_H_
