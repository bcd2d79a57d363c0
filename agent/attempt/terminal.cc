#include "agent/attempt/terminal.h"

#include "absl/strings/str_cat.h"
#include "agent/runners/container.h"
#include "agent/runners/wrapper.h"
#include "agent/state/job_log.h"

namespace buildml::agent {
namespace {

// The shell is found before a container job's variables can change PATH.
constexpr char kFindShell[] = "buildml_shell=$(command -v bash) || buildml_shell=/bin/sh; ";
constexpr char kRunShell[] = R"(exec "$buildml_shell" -i)";

Command ShellInContainer(const Job& job, const std::string& term) {
  return {.argv = {job.engine().engine(), "exec", "--interactive", "--tty", "--env=TERM=" + term,
                   ContainerName(job.assignment.attempt_id()), "/bin/sh", "-c",
                   absl::StrCat(kFindShell, ". ", kControlMount, "/env; ", kRunShell)}};
}

Command ShellOnHost(const Job& job, const std::string& term) {
  Command command = {.argv = {"/bin/sh", "-c", absl::StrCat(kFindShell, kRunShell)},
                     .env = {job.launch.env().begin(), job.launch.env().end()},
                     .inherit_env = false,
                     .directory = job.folder.workspace()};
  command.env["TERM"] = term;
  return command;
}

}  // namespace

absl::StatusOr<Terminal> TerminalFor(const AttemptFolder& folder, const std::string& term) {
  ASSIGN_OR_RETURN(const Job job, ReadJob(folder));
  if (job.launch.has_bake()) {
    return absl::FailedPreconditionError("a bake job runs in BuildKit, which has no shell");
  }
  const bool boxed = job.launch.has_container();
  if (boxed && !Exists(folder.started())) {
    return absl::UnavailableError("the job's container is still starting");
  }
  if (!boxed) RETURN_IF_ERROR(WriteFile(folder.entered(), ""));
  Terminal terminal = {.command = boxed ? ShellInContainer(job, term) : ShellOnHost(job, term),
                       .masker = MaskerFor(job.assignment)};
  for (const std::string& value : ReadMasks(folder.masks())) terminal.masker.Add(value);
  return terminal;
}

}  // namespace buildml::agent
