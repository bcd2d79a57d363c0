// The agent as a service.

#ifndef AGENT_MAIN_SERVE_H_
#define AGENT_MAIN_SERVE_H_

#include "absl/status/status.h"
#include "agent/main/settings.h"

namespace buildml::agent {

// Runs an agent until a signal stops it or its one job is over. Call it before any thread starts.
//
// kUnauthenticated, kPermissionDenied: the server refused it. Any other error is in its settings
// or its state folder.
absl::Status Serve(const Flags& flags);

// The token in the settings' `token_file`.
absl::StatusOr<std::string> ReadJoinToken(const Settings& settings);

}  // namespace buildml::agent

#endif  // AGENT_MAIN_SERVE_H_
