// Comparing runs, and accepting the growth of their wheels.

#ifndef CLIENT_COMMANDS_DIFF_H_
#define CLIENT_COMMANDS_DIFF_H_

#include "client/commands/commands.h"
#include "client/remote/server.h"

namespace buildml::client {

// Accepts the wheels that failed `wheel.max_growth` in the run and job of `options`.
absl::Status AcceptGrowth(const Server& server, const Options& options, Console& console);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_DIFF_H_
