// The agent's response when its stream to the server has ended, or could not begin.

#ifndef AGENT_LOGIC_RECONNECT_POLICY_H_
#define AGENT_LOGIC_RECONNECT_POLICY_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/logic/backoff.h"

namespace buildml::agent {

// Decides whether and when to connect again, and what to log. Not thread-safe.
class ReconnectPolicy {
 public:
  struct Plan {
    // The wait before the next try.
    absl::Duration pause;
    // A line for the log. Empty if the same kind of failure was logged lately.
    std::string complaint;
  };

  // With `gives_way`, as in a Pod, the agent gives up when another has its place.
  explicit ReconnectPolicy(std::string address, bool gives_way = false)
      : address_(std::move(address)), gives_way_(gives_way) {}

  // A stream has ended with `status`; `attached` if the server had answered on it. `chance` is
  // drawn evenly from 0 to 1. An error means that the server refuses this agent for good.
  absl::StatusOr<Plan> After(const absl::Status& status, bool attached, absl::Time now,
                             double chance);

 private:
  const std::string address_;
  const bool gives_way_;
  Backoff backoff_;
  absl::Time next_complaint_ = absl::InfinitePast();
  absl::StatusCode last_code_ = absl::StatusCode::kOk;
};

}  // namespace buildml::agent

#endif  // AGENT_LOGIC_RECONNECT_POLICY_H_
