// Starting a run from the command line.

#ifndef CLIENT_COMMANDS_SUBMIT_H_
#define CLIENT_COMMANDS_SUBMIT_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "client/commands/commands.h"
#include "common/pipeline/pipeline.h"

namespace buildml::client {

// The flags that only `validate`, `plan` and `run` have.
struct SubmitFlags {
  std::map<std::string, std::string> params;

  // The flag of `validate` and `plan`.
  pipeline::AssumedValues assumed;

  // The arguments of `validate`.
  std::vector<std::string> files;
  pipeline::Limits limits;
  bool list = false;

  // The flags of `plan` and `run`.
  std::vector<std::string> only;
  bool no_cache = false;
  bool publish = false;
  bool dry_run = false;
  std::vector<std::string> hold;
  bool hold_on_failure = false;
  std::optional<absl::Duration> hold_time;
};

absl::StatusOr<Exit> RunCommand(const Options& options, const SubmitFlags& flags, Console& console);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_SUBMIT_H_
