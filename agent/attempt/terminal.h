// Entering a job with a shell.

#ifndef AGENT_ATTEMPT_TERMINAL_H_
#define AGENT_ATTEMPT_TERMINAL_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/runners/job.h"
#include "agent/state/interrupt.h"
#include "agent/state/masker.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// What somebody wants to run in a job.
struct Visit {
  // Empty: bash, or else sh.
  std::vector<std::string> argv;
  // Its $TERM. Absent if it gets no terminal.
  std::optional<std::string> term;
};

struct Terminal {
  // Runs the visit in the job's workspace, as its user and with its variables. With a $TERM, all
  // three of its streams must be a pseudo-terminal. Whatever it leaves running is ended with the
  // job.
  Command command;
  // Whether that is an engine's client, which passes the terminal on to a container.
  bool through_engine = false;
  // Knows the job's secrets, its registry passwords, and what it has masked so far.
  Masker masker;
  // Raised when the job's scripts have ended or the agent is stopping. End the command then.
  std::shared_ptr<const Interrupt> ended;
};

// For a job whose supervisor runs; all but `ended`. From now on the job counts as entered.
//
// kUnavailable: its container is still starting. kFailedPrecondition: it is a bake job.
absl::StatusOr<Terminal> TerminalFor(const AttemptFolder& folder, const Visit& visit);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_TERMINAL_H_
