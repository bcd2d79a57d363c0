#include "agent/attempt/terminal.h"

#include "absl/strings/str_cat.h"
#include "agent/runners/container.h"
#include "agent/runners/wrapper.h"
#include "agent/state/job_log.h"

namespace buildml::agent {
namespace {

// The shell is found before a container job's variables can change PATH.
constexpr char kFindShell[] = R"sh([ $# != 0 ] || set -- "$(command -v bash || echo /bin/sh)"; )sh";
constexpr char kRunVisit[] = R"(exec "$@")";

Command ShellInContainer(const Job& job, const Visit& visit) {
  Command command = {.argv = {job.engine().engine(), "exec", "--interactive"}};
  if (visit.term) command.argv.insert(command.argv.end(), {"--tty", "--env=TERM=" + *visit.term});
  command.argv.insert(command.argv.end(),
                      {ContainerName(job.assignment.attempt_id()), "/bin/sh", "-c",
                       absl::StrCat(kFindShell, ". ", kControlMount, "/env; ", kRunVisit), "sh"});
  return command;
}

Command ShellOnHost(const Job& job, const Visit& visit) {
  Command command = {.argv = {"/bin/sh", "-c", absl::StrCat(kFindShell, kRunVisit), "sh"},
                     .env = {job.launch.env().begin(), job.launch.env().end()},
                     .inherit_env = false,
                     .directory = job.folder.workspace()};
  if (visit.term) command.env["TERM"] = *visit.term;
  return command;
}

}  // namespace

absl::StatusOr<Terminal> TerminalFor(const AttemptFolder& folder, const Visit& visit) {
  ASSIGN_OR_RETURN(const Job job, ReadJob(folder));
  if (job.launch.has_bake()) {
    return absl::FailedPreconditionError("a bake job runs in BuildKit, which has no shell");
  }
  const bool boxed = job.launch.has_container();
  if (boxed && !Exists(folder.started())) {
    return absl::UnavailableError("the job's container is still starting");
  }
  RETURN_IF_ERROR(WriteFile(folder.entered(), ""));
  Terminal terminal = {.command = boxed ? ShellInContainer(job, visit) : ShellOnHost(job, visit),
                       .through_engine = boxed,
                       .masker = MaskerFor(job.assignment)};
  terminal.command.argv.insert(terminal.command.argv.end(), visit.argv.begin(), visit.argv.end());
  for (const std::string& value : ReadMasks(folder.masks())) terminal.masker.Add(value);
  return terminal;
}

}  // namespace buildml::agent
