// Declaring commands and their flags, and parsing a command line against them.

#ifndef CLIENT_CLI_COMMAND_H_
#define CLIENT_CLI_COMMAND_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/terminal/console.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace buildml::client {

enum class Exit { kSuccess = 0, kRunFailed = 1, kBadInput = 2, kNoServer = 3 };

// The work of a command. The caller prints a returned error and turns it into an exit status.
using Action = std::function<absl::StatusOr<Exit>(Console&)>;

class CommandLine;

// A declared flag, to which constraints can be added. Flag and Command are handles into a
// CommandLine, which must outlive them, as must the variables that the flags set.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag Required() const;
  Flag Needs(Flag other) const;
  Flag Excludes(Flag other) const;
  Flag OneOf(const std::vector<std::string>& choices) const;

 private:
  CLI::Option* option_;
};

// A command, to which subcommands and flags can be added. A flag `name` in capitals declares a
// positional argument. `value` is what help calls the flag's value.
class Command {
 public:
  // Adds a subcommand. Without an action, naming the subcommand alone prints its help.
  Command Add(const std::string& name, const std::string& help, Action action = nullptr) const;
  // As Add, for a subcommand that talks to a server: it also gets the flags of CommandLine's
  // `add_common`.
  Command AddOnline(const std::string& name, const std::string& help,
                    Action action = nullptr) const;
  // Makes an unexpected argument fail with `message`. The usual error quotes the argument, which
  // may be a secret.
  void HideStrayArguments(const std::string& message) const;

  Flag Switch(const std::string& name, bool& target, const std::string& help) const;
  // Declares a flag whose value must be UTF-8 and not empty, so that `cancel 7 "$JOB"` with JOB
  // unset does not cancel the whole run.
  Flag Text(const std::string& name, const std::string& value, std::string& target,
            const std::string& help) const;
  // Declares a flag that may be repeated. Each use of the flag takes one value, so that an argument
  // may follow it.
  Flag Repeated(const std::string& name, const std::string& value, std::vector<std::string>& target,
                const std::string& help) const;
  // A flag that takes NAME=VALUE and may be repeated.
  Flag Pairs(const std::string& name, std::map<std::string, std::string>& target,
             const std::string& help) const;
  // Declares a positional argument that takes all the remaining words.
  Flag Rest(const std::string& name, std::vector<std::string>& target,
            const std::string& help) const;

  template <typename Target, typename Value>
  Flag Parsed(const std::string& name, const std::string& value, Target& target,
              absl::StatusOr<Value> (*parse)(absl::string_view), const std::string& help) const {
    return Custom(name, value, help, [&target, parse](const std::string& text) {
      const absl::StatusOr<Value> parsed = parse(text);
      if (parsed.ok()) target = *parsed;
      return parsed.status();
    });
  }

 private:
  friend class CommandLine;
  Command(CommandLine& line, CLI::App* app) : line_(&line), app_(app) {}

  Flag Custom(const std::string& name, const std::string& value, const std::string& help,
              const std::function<absl::Status(const std::string&)>& take) const;

  CommandLine* line_;
  CLI::App* app_;
};

class CommandLine {
 public:
  // `add_common` declares the flags that may come before an online command's name or after it.
  CommandLine(const std::string& program, const std::string& help,
              std::function<void(const Command&)> add_common);
  ~CommandLine();

  Command root() { return {*this, app_.get()}; }
  // Parses, and runs the command that was named.
  absl::StatusOr<Exit> Run(int argc, char** argv, Console& console);

 private:
  friend class Command;
  const CLI::App* Chosen() const;
  std::string UsageError(const std::string& error) const;

  const std::unique_ptr<CLI::App> app_;
  const std::function<void(const Command&)> add_common_;
  std::map<const CLI::App*, Action> actions_;
  std::map<const CLI::App*, std::string> stray_messages_;
};

// Parsers of flag values, for Command::Parsed.
absl::StatusOr<int> ParseCount(absl::string_view text);
absl::StatusOr<int> ParsePositive(absl::string_view text);
absl::StatusOr<int64_t> ParseRunId(absl::string_view text);

}  // namespace buildml::client

#endif  // CLIENT_CLI_COMMAND_H_
