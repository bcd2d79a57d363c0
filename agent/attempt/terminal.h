// Entering a job with a shell.

#ifndef AGENT_ATTEMPT_TERMINAL_H_
#define AGENT_ATTEMPT_TERMINAL_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "agent/runners/job.h"
#include "agent/state/interrupt.h"
#include "agent/state/masker.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

struct Terminal {
  // An interactive shell in the job's workspace, as its user and with its variables. All three of
  // its streams must be a pseudo-terminal. Whatever it leaves running is ended with the job.
  Command command;
  // Knows the job's secrets, its registry passwords, and what it has masked so far.
  Masker masker;
  // Raised when the job's scripts have ended or the agent is stopping. End the command then.
  std::shared_ptr<const Interrupt> ended;
};

// For a job whose supervisor runs; all but `ended`. `term` is the shell's $TERM.
//
// kUnavailable: its container is still starting. kFailedPrecondition: it is a bake job.
absl::StatusOr<Terminal> TerminalFor(const AttemptFolder& folder, const std::string& term);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_TERMINAL_H_
