// buildctl-ml: its commands, and how a command's end becomes an exit status.

#include <algorithm>
#include <cstdlib>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/commands/commands.h"
#include "client/terminal/interrupt.h"

namespace buildml::client {
namespace {

absl::StatusOr<Exit> Run(int argc, char** argv, Console& console) {
  Options options;
  CommandLine line("buildctl-ml", "Runs and follows builds on a buildml server.",
                   [&options](const Command& command) { AddCommonFlags(command, options); });
  for (CommandGroup* const add : kCommandGroups) add(line.root(), options);
  return line.Run(argc, argv, console);
}

// The error's message after "error: ". A "file:line:…" message gets no prefix, so that editors
// recognise it.
std::string ErrorText(const absl::Status& error) {
  const absl::string_view message = error.message();
  const size_t colon = std::min(message.find(':'), message.size());
  const bool in_file = colon + 1 < message.size() && absl::ascii_isdigit(message[colon + 1]) &&
                       absl::IsInvalidArgument(error) && !absl::StartsWith(message, "\"");
  return absl::StrCat(in_file ? "" : "error: ", message);
}

int Main(int argc, char** argv) {
  // Git sets these for its hooks. They must not redirect the git commands run from here.
  for (const char* name : {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR",
                           "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"}) {
    unsetenv(name);
  }
  Console console;
  const absl::Status listening = CatchInterrupts();
  absl::StatusOr<Exit> exit = listening.ok() ? Run(argc, argv, console) : listening;
  if (!exit.ok() && Interrupted()) return 128 + InterruptSignal();
  if (exit.ok() && !Interrupted() && !console.status().ok()) exit = console.status();
  if (exit.ok()) return static_cast<int>(*exit);
  console.Note(ErrorText(exit.status()));
  return static_cast<int>(ExitFor(exit.status()));
}

}  // namespace
}  // namespace buildml::client

int main(int argc, char** argv) { return buildml::client::Main(argc, argv); }
