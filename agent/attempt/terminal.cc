#include "agent/attempt/terminal.h"

#include <utility>

#include "agent/state/job_log.h"

namespace buildml::agent {

absl::StatusOr<Terminal> TerminalFor(const Runner& runner, const AttemptFolder& folder,
                                     const ShellOptions& options) {
  ASSIGN_OR_RETURN(const Job job, ReadJob(folder));
  ASSIGN_OR_RETURN(ShellCommand shell, runner.Shell(job, options));
  RETURN_IF_ERROR(WriteFile(folder.entered(), ""));
  Terminal terminal = {.command = std::move(shell.command),
                       .through_engine = shell.through_engine,
                       .masker = MaskerFor(job.assignment)};
  for (const std::string& value : ReadMasks(folder.masks())) terminal.masker.Add(value);
  return terminal;
}

}  // namespace buildml::agent
