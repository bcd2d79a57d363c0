// Starting a run from the command line.

#ifndef CLIENT_COMMANDS_SUBMIT_H_
#define CLIENT_COMMANDS_SUBMIT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "client/commands/commands.h"

namespace buildml::client {

// The flags that only `run` and `plan` have.
struct SubmitFlags {
  bool publish = false;
  bool dry_run = false;
  std::vector<std::string> hold;
  bool hold_on_failure = false;
  std::optional<absl::Duration> hold_time;
};

absl::StatusOr<Exit> RunCommand(const Options& options, const SubmitFlags& flags, Console& console);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_SUBMIT_H_
