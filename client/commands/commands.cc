#include "client/commands/commands.h"

#include <fcntl.h>

#include "client/commands/run_choice.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {

Exit ExitFor(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kDeadlineExceeded:
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kDataLoss:
      return Exit::kNoServer;
    default:
      return Exit::kBadInput;
  }
}

Action Bind(CommandFunction* function, const Options& options) {
  return [function, &options](Console& console) { return function(options, console); };
}

void AddCommonFlags(const Command& command, Options& options) {
  command.Text("--server", "HOST:PORT", options.server, "The server [env: BUILDML_SERVER]");
  command.Text("--token-file", "FILE", options.token_file,
               "A file that holds the token [env: BUILDML_TOKEN, the token itself]");
  command.Switch("--json", options.json, "Print JSON");
}

void AddPatienceFlag(const Command& command, Options& options) {
  command.Parsed("--reconnect-timeout", "DURATION", options.reconnect_timeout, ParseDuration,
                 "How long to wait for a lost server or a rate limit (default 1h) [env: "
                 "BUILDML_RECONNECT_TIMEOUT]");
}

void AddFollowingFlags(const Command& command, Options& options) {
  const Flag output =
      command.Text("-o,--output", "DIR", options.output, "Fetch the outputs when the run ends");
  command.Switch("-d,--detach", options.detach, "Print the run's id and return").Excludes(output);
  AddPatienceFlag(command, options);
}

Flag AddJobArgument(const Command& command, Options& options) {
  return command.Text("JOB", "", options.job, "Any unambiguous part of a job's name");
}

Command AddForRun(const Command& parent, const std::string& name, const std::string& help,
                  Action action, Options& options) {
  const auto choice = std::make_shared<RunChoice>();
  Command command = parent.AddOnline(name, help, WithChosenRun(std::move(action), options, choice));
  AddRunChoiceFlags(command, "RUN", "The run", *choice).Required();
  return command;
}

Command AddNamed(const Command& parent, const std::string& name, const std::string& help,
                 Action action, Options& options) {
  Command command = parent.AddOnline(name, help, std::move(action));
  command.Text("NAME", "", options.name, "Its name").Required();
  return command;
}

Exit Report(const Options& options, Console& console, const Json& json,
            const std::string& sentence) {
  console.Print(options.json ? json.Document() : Printable(sentence) + "\n");
  return Exit::kSuccess;
}

absl::StatusOr<Fd> OpenSeekable(const Path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  ASSIGN_OR_RETURN(Fd file, OpenFile(path, O_RDONLY | O_NONBLOCK));
  if (std::error_code error; std::filesystem::is_regular_file(path, error)) return file;
  return absl::InvalidArgumentError(Printable(path.string()) + " is not a regular file");
}

}  // namespace buildml::client
