// Retrying calls while the server is away.

#ifndef AGENT_SETUP_RETRY_H_
#define AGENT_SETUP_RETRY_H_

#include <functional>

#include "absl/status/status.h"
#include "agent/os/interrupt.h"

namespace buildml::agent {

// Whether a call failed because the server is away or restarting.
bool IsOutage(const absl::Status& status);

// Repeats `call`, for as long as it takes while `is_temporary` says so, and a few times after an
// error that may be a broken connection's. Returns kCancelled once `stop` is raised.
absl::Status Retry(const Interrupt& stop, const std::function<absl::Status()>& call,
                   const std::function<bool(const absl::Status&)>& is_temporary = IsOutage);

}  // namespace buildml::agent

#endif  // AGENT_SETUP_RETRY_H_
