// What the agent does when its stream to the server has ended, or could not begin.

#ifndef AGENT_LOGIC_RECONNECT_POLICY_H_
#define AGENT_LOGIC_RECONNECT_POLICY_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/logic/backoff.h"

namespace buildml::agent {

// Not thread-safe.
class Redial {
 public:
  struct Plan {
    // Before the next try.
    absl::Duration pause;
    // For the log; empty if it has been told lately.
    std::string complaint;
  };

  explicit Redial(std::string address) : address_(std::move(address)) {}

  // A stream has ended with `status`; `attached` if the server had answered on it. `chance` is
  // drawn evenly from 0 to 1. An error means that the server refuses this agent for good.
  absl::StatusOr<Plan> After(const absl::Status& status, bool attached, absl::Time now,
                             double chance);

 private:
  const std::string address_;
  Backoff backoff_;
  absl::Time next_complaint_ = absl::InfinitePast();
  absl::StatusCode last_code_ = absl::StatusCode::kOk;
};

}  // namespace buildml::agent

#endif  // AGENT_LOGIC_RECONNECT_POLICY_H_
