#include "client/cli/command.h"

#include <CLI/CLI.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

template <typename Number>
absl::StatusOr<Number> ParseNumber(absl::string_view text, Number least) {
  Number number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= least) return number;
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not a whole number of ", least, " or more"));
}

const CLI::Validator& ApiText() {
  static const CLI::Validator validator(
      [](const std::string& text) {
        return text.empty() ? "the value is empty" : IsUtf8(text) ? "" : "the value is not UTF-8";
      },
      "");
  return validator;
}

Flag AddRepeated(CLI::App& app, const std::string& name, const std::string& value,
                 const std::string& help, const CLI::callback_t& keep) {
  return Flag(app.add_option(name, keep, help + "; may be repeated")
                  ->type_name(value)
                  ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
                  ->check(ApiText()));
}

}  // namespace

absl::StatusOr<int> ParseCount(absl::string_view text) { return ParseNumber(text, 0); }
absl::StatusOr<int> ParsePositive(absl::string_view text) { return ParseNumber(text, 1); }

absl::StatusOr<int64_t> ParseRunId(absl::string_view text) {
  absl::StatusOr<int64_t> id = ParseNumber<int64_t>(text, 1);
  if (id.ok()) return id;
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not a run's id; `buildctl-ml ls` lists them"));
}

Flag Flag::Required() const { return Flag(option_->required()); }
Flag Flag::Needs(Flag other) const { return Flag(option_->needs(other.option_)); }
Flag Flag::Excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }

Flag Flag::OneOf(const std::vector<std::string>& choices) const {
  return Flag(option_->check(CLI::IsMember(choices)));
}

Command Command::Add(const std::string& name, const std::string& help, Action action) const {
  CLI::App* const app = app_->add_subcommand(name, help);
  if (name == "ls") app->alias("list");
  if (name == "remove") app->alias("rm");
  if (action) line_->actions_[app] = std::move(action);
  return {*line_, app};
}

Command Command::AddOnline(const std::string& name, const std::string& help, Action action) const {
  Command command = Add(name, help, std::move(action));
  line_->add_common_(command);
  return command;
}

void Command::HideStrayArguments(const std::string& message) const {
  line_->stray_messages_[app_] = message;
}

Flag Command::Switch(const std::string& name, bool& target, const std::string& help) const {
  return Flag(app_->add_flag(name, target, help));
}

Flag Command::Text(const std::string& name, const std::string& value, std::string& target,
                   const std::string& help) const {
  return Flag(app_->add_option(name, target, help)->type_name(value)->check(ApiText()));
}

Flag Command::Repeated(const std::string& name, const std::string& value,
                       std::vector<std::string>& target, const std::string& help) const {
  return AddRepeated(*app_, name, value, help, [&target](const CLI::results_t& results) {
    target = results;
    return true;
  });
}

Flag Command::Pairs(const std::string& name, std::map<std::string, std::string>& target,
                    const std::string& help) const {
  const auto keep = [&target, flag = name.substr(0, name.find(','))](const CLI::results_t& pairs) {
    for (const std::string& pair : pairs) {
      const size_t equals = pair.find('=');
      if (equals == 0 || equals == std::string::npos) {
        throw CLI::ValidationError(absl::StrCat(flag, " takes NAME=VALUE, not \"", pair, "\""));
      }
      target[pair.substr(0, equals)] = pair.substr(equals + 1);
    }
    return true;
  };
  return AddRepeated(*app_, name, "NAME=VALUE", help, keep);
}

Flag Command::Rest(const std::string& name, std::vector<std::string>& target,
                   const std::string& help) const {
  return Flag(app_->add_option(name, target, help)->type_name(""));
}

Flag Command::Custom(const std::string& name, const std::string& value, const std::string& help,
                     const std::function<absl::Status(const std::string&)>& take) const {
  const auto keep = [name, take](const std::string& text) {
    const absl::Status taken = take(text);
    if (!taken.ok()) throw CLI::ValidationError(name, std::string(taken.message()));
  };
  return Flag(app_->add_option_function<std::string>(name, keep, help)->type_name(value));
}

CommandLine::CommandLine(const std::string& program, const std::string& help,
                         std::function<void(const Command&)> add_common)
    : app_(std::make_unique<CLI::App>(help, program)), add_common_(std::move(add_common)) {
  app_->set_version_flag("--version", absl::StrCat(program, " ", ProgramVersion()));
  app_->require_subcommand(0, 1);
  add_common_(root());
}

CommandLine::~CommandLine() = default;

absl::StatusOr<Exit> CommandLine::Run(int argc, char** argv, Console& console) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help or --version
    app_->exit(request);
    return Exit::kSuccess;
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(UsageError(error.what()));
  }
  const auto action = actions_.find(Chosen());
  if (action != actions_.end()) return action->second(console);
  console.Print(app_->help(), Console::Stream::kErr);
  return Exit::kBadInput;
}

// The innermost command that was named.
const CLI::App* CommandLine::Chosen() const {
  const CLI::App* app = app_.get();
  while (!app->get_subcommands().empty()) app = app->get_subcommands().front();
  return app;
}

std::string CommandLine::UsageError(const std::string& error) const {
  const CLI::App* const chosen = Chosen();
  std::string path;
  for (const CLI::App* app = chosen; app != nullptr; app = app->get_parent()) {
    path.insert(0, app->get_name() + " ");
  }
  std::string message = error;
  if (const std::vector<std::string> extra = app_->remaining(true); !extra.empty()) {
    std::vector<std::string> known;
    for (const CLI::App* app : chosen->get_subcommands({})) known.push_back(app->get_name());
    for (const CLI::Option* option : chosen->get_options()) known.push_back(option->get_name());
    message = stray_messages_.contains(chosen)
                  ? stray_messages_.at(chosen)
                  : absl::StrCat("unexpected \"", extra[0], "\"", DidYouMean(extra[0], known));
  }
  return absl::StrCat(message, "\nSee `", path, "--help`.");
}

}  // namespace buildml::client
