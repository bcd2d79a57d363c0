// "buildagent-ml doctor": what keeps this host from working, and how to mend it.

#ifndef AGENT_MAIN_DOCTOR_H_
#define AGENT_MAIN_DOCTOR_H_

#include <string>

#include "absl/status/statusor.h"
#include "agent/main/settings.h"
#include "common/rpc/connection.h"

namespace buildml::agent {

// Prints what it finds, and returns whether the host is fit for jobs. It may run beside the agent.
// Run by root, it becomes the owner of the state folder first.
absl::StatusOr<bool> RunDoctor(Flags flags, bool json);

// Asks the server for the name of the connection's token. An error says why the server cannot be
// reached, or that it refused the token.
absl::StatusOr<std::string> AskServerWhoThisIs(const rpc::Connection& server);

}  // namespace buildml::agent

#endif  // AGENT_MAIN_DOCTOR_H_
