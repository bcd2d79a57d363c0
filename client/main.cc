// buildctl-ml: the command line, and how a command's end becomes an exit status.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/commands/commands.h"
#include "client/terminal/interrupt.h"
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

absl::StatusOr<int> ParseCount(absl::string_view text) { return ParseNumber(text, 0); }
absl::StatusOr<int> ParsePositive(absl::string_view text) { return ParseNumber(text, 1); }

absl::StatusOr<int64_t> ParseRunId(absl::string_view text) {
  absl::StatusOr<int64_t> id = ParseNumber<int64_t>(text, 1);
  if (id.ok()) return id;
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not a run's id; `buildctl-ml ls` lists them"));
}

// Text for the API. An empty value is refused because it would mean "all": `cancel 7 "$JOB"` with
// JOB unset must not cancel the whole run.
const CLI::Validator& ApiText() {
  static const CLI::Validator validator(
      [](const std::string& text) {
        return text.empty() ? "the value is empty" : IsUtf8(text) ? "" : "the value is not UTF-8";
      },
      "");
  return validator;
}

// One command's flags and arguments. A name in capitals is an argument.
class Flags {
 public:
  explicit Flags(CLI::App* app) : app_(app) {}

  CLI::App* app() const { return app_; }

  CLI::Option* Switch(const std::string& name, bool& target, const std::string& help) const {
    return app_->add_flag(name, target, help);
  }

  CLI::Option* Text(const std::string& name, const std::string& value, std::string& target,
                    const std::string& help) const {
    return app_->add_option(name, target, help)->type_name(value)->check(ApiText());
  }

  // Each use of the flag takes one value, so that an argument may follow it.
  CLI::Option* Repeated(const std::string& name, const std::string& value,
                        std::vector<std::string>& target, const std::string& help) const {
    const auto keep = [&target](const CLI::results_t& results) {
      target = results;
      return true;
    };
    return app_->add_option(name, CLI::callback_t(keep), help + "; may be repeated")
        ->type_name(value)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->check(ApiText());
  }

  template <typename Target, typename Value>
  CLI::Option* Parsed(const std::string& name, const std::string& value, Target& target,
                      absl::StatusOr<Value> (*parse)(absl::string_view),
                      const std::string& help) const {
    const auto keep = [&target, name, parse](const std::string& text) {
      const absl::StatusOr<Value> parsed = parse(text);
      if (!parsed.ok()) throw CLI::ValidationError(name, std::string(parsed.status().message()));
      target = *parsed;
    };
    return app_->add_option_function<std::string>(name, keep, help)->type_name(value);
  }

 private:
  CLI::App* app_;
};

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", absl::StrCat("buildctl-ml ", ProgramVersion()));
    app_.require_subcommand(0, 1);
    AddCommon(Flags(&app_));
    AddLocal();
    AddSubmitting();
    AddLooking();
    AddSteering();
    AddAgents();
    AddRepo();
    AddCache();
    AddSecret();
  }

  absl::StatusOr<Exit> Run(int argc, char** argv, Console& console) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {  // --help or --version
      app_.exit(request);
      return Exit::kSuccess;
    } catch (const CLI::ParseError& error) {
      return absl::InvalidArgumentError(UsageError(error));
    }
    const auto command = commands_.find(Chosen());
    if (command == commands_.end()) {
      console.Print(app_.help(), Console::Stream::kErr);
      return Exit::kBadInput;
    }
    for (const std::string& param : params_) {
      const size_t equals = param.find('=');
      if (equals == 0 || equals == std::string::npos) {
        return absl::InvalidArgumentError(absl::StrCat("-p takes NAME=VALUE, not \"", param, "\""));
      }
      options_.params[param.substr(0, equals)] = param.substr(equals + 1);
    }
    return command->second(options_, console);
  }

 private:
  // The innermost command that was named.
  const CLI::App* Chosen() const {
    const CLI::App* app = &app_;
    while (!app->get_subcommands().empty()) app = app->get_subcommands().front();
    return app;
  }

  std::string UsageError(const CLI::ParseError& error) const {
    const CLI::App* chosen = Chosen();
    std::string path;
    for (const CLI::App* app = chosen; app != nullptr; app = app->get_parent()) {
      path.insert(0, app->get_name() + " ");
    }
    std::string message = error.what();
    if (const std::vector<std::string> extra = app_.remaining(true); !extra.empty()) {
      std::vector<std::string> known;
      for (const CLI::App* app : chosen->get_subcommands({})) known.push_back(app->get_name());
      for (const CLI::Option* option : chosen->get_options()) known.push_back(option->get_name());
      message = absl::StrCat("unexpected \"", extra[0], "\"", DidYouMean(extra[0], known));
      if (path == "buildctl-ml secret set ") message = kSecretInArgument;
    }
    return absl::StrCat(message, "\nSee `", path, "--help`.");
  }

  // These may come before the command's name or after it.
  void AddCommon(const Flags& flags) {
    flags.Text("--server", "HOST:PORT", options_.server, "The server [env: BUILDML_SERVER]");
    flags.Text("--token-file", "FILE", options_.token_file,
               "A file that holds the token [env: BUILDML_TOKEN, the token itself]");
    flags.Switch("--json", options_.json, "Print JSON");
  }

  Flags AddOffline(CLI::App& parent, const std::string& name, CommandFunction* function,
                   const std::string& help) {
    CLI::App* app = parent.add_subcommand(name, help);
    if (name == "ls") app->alias("list");
    if (name == "remove") app->alias("rm");
    if (function != nullptr) commands_[app] = function;
    return Flags(app);
  }

  Flags Add(CLI::App& parent, const std::string& name, CommandFunction* function,
            const std::string& help) {
    const Flags flags = AddOffline(parent, name, function, help);
    AddCommon(flags);
    return flags;
  }

  Flags AddForRun(const std::string& name, CommandFunction* function, const std::string& help) {
    const Flags flags = Add(app_, name, function, help);
    flags.Parsed("RUN", "", options_.run_id, ParseRunId, "The run's id")->required();
    return flags;
  }

  CLI::Option* AddJob(const Flags& flags) {
    return flags.Text("JOB", "", options_.job, "Any unambiguous part of a job's name");
  }

  void AddPatience(const Flags& flags) {
    flags.Parsed(
        "--reconnect-timeout", "DURATION", options_.reconnect_timeout, ParseDuration,
        "How long to wait for a lost server (default 1h) [env: BUILDML_RECONNECT_TIMEOUT]");
  }

  void AddParams(const Flags& flags) {
    flags.Repeated("-p,--param", "NAME=VALUE", params_, "Set a parameter of the pipeline");
  }

  void AddSource(const Flags& flags) {
    flags.Text("FILE", "", options_.file, "The pipeline file")->required();
    AddParams(flags);
    flags.Repeated("--only", "JOB", options_.only, "Only this job and those it needs");
    flags.Switch("--no-cache", options_.no_cache, "Build jobs even if they have a stored result");
    CLI::Option* repo = flags.Text("--repo", "NAME", options_.repository,
                                   "A registered repository, in place of the working tree");
    flags.Text("--ref", "REF", options_.ref, "Its branch, tag or commit")->needs(repo);
  }

  void AddFollowing(const Flags& flags) {
    CLI::Option* output =
        flags.Text("-o,--output", "DIR", options_.output, "Fetch the outputs when the run ends");
    flags.Switch("-d,--detach", options_.detach, "Print the run's id and return")->excludes(output);
    AddPatience(flags);
  }

  void AddLocal() {
    const Flags dev = AddOffline(app_, "dev", DevCommand, "Run a server and an agent here");
    dev.Text("--data-dir", "DIR", options_.data_dir,
             "Where to keep state (default ~/.local/state/buildml/dev)");
    dev.Text("--listen", "HOST:PORT", options_.listen, "For the API (default 127.0.0.1:7420)");
    dev.Text("--http-listen", "HOST:PORT", options_.http_listen,
             "For metrics (default 127.0.0.1:7421)");
    dev.Text("--engine", "", options_.engine, "The container engine")
        ->check(CLI::IsMember({"docker", "podman"}));
    Add(app_, "login", LoginCommand, "Save a server's address and token")
        .Text("SERVER", "", options_.server, "HOST:PORT");
    AddOffline(app_, "logout", LogoutCommand, "Forget the saved address and token");
  }

  void AddSubmitting() {
    const Flags validate =
        AddOffline(app_, "validate", ValidateCommand, "Check pipeline files, with no server");
    validate.app()->add_option("FILE", options_.files, "Pipeline files")->type_name("")->required();
    AddParams(validate);
    validate.Parsed("--max-jobs", "N", options_.limits.jobs, ParsePositive,
                    "The server's limit on a run's jobs");
    validate.Parsed("--max-file-size", "SIZE", options_.limits.file_size, ParseBytes,
                    "The server's limit on a pipeline file");
    validate.Switch("--json", options_.json, "Print JSON");

    AddSource(Add(app_, "plan", PlanCommand, "Say which jobs would run, and which are cached"));

    const Flags run = Add(app_, "run", RunCommand, "Run a pipeline and follow it");
    AddSource(run);
    AddFollowing(run);
    run.Text("--idempotency-key", "KEY", options_.idempotency_key,
             "Start at most one run under this key");
  }

  void AddLooking() {
    const Flags ls = Add(app_, "ls", ListCommand, "List runs, newest first");
    ls.Parsed("-n,--limit", "N", options_.limit, ParseCount, "At most N (default 20); 0 for all");
    ls.Text("--repo", "NAME", options_.repository, "Only this repository's");
    ls.Text("--state", "STATE", options_.state, "waiting, running, succeeded, failed or cancelled");

    AddForRun("show", ShowCommand, "Print a run and its jobs");
    AddPatience(AddForRun("watch", WatchCommand, "Follow a run"));

    const Flags wait = AddForRun("wait", WaitCommand, "Wait for a run to end");
    wait.Parsed("--timeout", "DURATION", options_.timeout, ParseDuration,
                "Exit with 1 after this long, such as 30m");
    AddPatience(wait);

    const Flags logs = AddForRun("logs", LogsCommand, "Print a job's log, or every job's");
    AddJob(logs);
    logs.Switch("-f,--follow", options_.follow, "Go on until the job ends");
    logs.Parsed("--attempt", "N", options_.attempt, ParsePositive, "An attempt before the latest");
    logs.Parsed("-n,--tail", "LINES", options_.tail, ParseCount, "Start this far before the end");
    AddPatience(logs);

    const Flags get = AddForRun("get", GetCommand, "Fetch the files that jobs made");
    AddJob(get);
    get.Text("-o,--output", "DIR", options_.output, "Where to put them")->required();
    AddPatience(get);

    AddJob(AddForRun("why", WhyCommand, "Say why a job waits, was built again or failed"))
        ->required();
  }

  void AddSteering() {
    AddJob(AddForRun("cancel", CancelCommand, "Cancel a run, or one job of it"));
    const Flags retry = AddForRun("retry", RetryCommand, "Run failed jobs again, or a named one");
    AddJob(retry);
    AddFollowing(retry);
  }

  Flags AddNamed(CLI::App& parent, const std::string& name, CommandFunction* function,
                 const std::string& help) {
    const Flags flags = Add(parent, name, function, help);
    flags.Text("NAME", "", options_.name, "Its name")->required();
    return flags;
  }

  void AddAgents() {
    CLI::App& agents = *Add(app_, "agents", AgentsListCommand, "List and manage agents").app();
    Add(agents, "ls", AgentsListCommand, "List agents");
    AddNamed(agents, "drain", AgentsDrainCommand, "Give an agent no new jobs")
        .Text("--reason", "TEXT", options_.reason, "Shown beside the agent");
    AddNamed(agents, "resume", AgentsResumeCommand, "Put an agent back in service");
    AddNamed(agents, "remove", AgentsRemoveCommand, "Forget an agent that has stopped");
  }

  void AddRepo() {
    CLI::App& repo = *Add(app_, "repo", nullptr, "Manage registered repositories").app();
    const Flags add = AddNamed(repo, "add", RepoAddCommand, "Register a repository");
    add.Text("URL", "", options_.url, "Where the server fetches it from")->required();
    add.Repeated("--protect", "PATTERN", options_.protect,
                 "Refs of the protected scope (default: the default branch)");
    add.Switch("--replace", options_.replace, "Change the settings of a name already registered");
    Add(repo, "ls", RepoListCommand, "List repositories");
    AddNamed(repo, "remove", RepoRemoveCommand, "Unregister a repository");
  }

  void AddResultFilter(const Flags& flags) {
    flags.Text("--repo", "NAME", options_.repository, "Only this repository's results");
    flags.Text("--scope", "SCOPE", options_.scope, "Only this scope's");
    flags.Text("--job", "JOB", options_.job, "Only this job's, by its full or plain name");
  }

  void AddCache() {
    CLI::App& cache = *Add(app_, "cache", nullptr, "Manage stored results").app();
    const Flags ls = Add(cache, "ls", CacheListCommand, "List results, newest first");
    AddResultFilter(ls);
    ls.Parsed("-n,--limit", "N", options_.limit, ParseCount,
              "At most N (default 50, or all with --json); 0 for all");
    Add(cache, "show", CacheShowCommand, "Print a result and the parts of its key")
        .Text("KEY", "", options_.key, "Its first six digits or more")
        ->required();
    const Flags evict = Add(cache, "evict", CacheEvictCommand, "Make results misses from now on");
    evict.Text("KEY", "", options_.key, "Its first six digits or more");
    AddResultFilter(evict);
    evict.Switch("--all", options_.all, "Every result");
    Add(cache, "prune", CachePruneCommand, "Apply the retention settings now");
  }

  void AddSecret() {
    CLI::App& secret = *Add(app_, "secret", nullptr, "Manage the secrets that jobs take").app();
    const Flags set =
        AddNamed(secret, "set", SecretSetCommand, "Store a secret, read from standard input");
    set.Text("--repo", "NAME", options_.repository, "Only for this repository's runs");
    set.Switch("--unprotected", options_.unprotected, "For runs of unprotected refs too");
    set.Text("--from-file", "FILE", options_.file, "Take the value from this file, byte for byte");
    Add(secret, "ls", SecretListCommand, "List secrets, without their values");
    AddNamed(secret, "remove", SecretRemoveCommand, "Remove a secret")
        .Text("--repo", "NAME", options_.repository, "The repository that it was set for");
  }

  CLI::App app_{"Runs and follows builds on a buildml server.", "buildctl-ml"};
  Options options_;
  std::vector<std::string> params_;
  std::map<const CLI::App*, CommandFunction*> commands_;
};

// Errors in a file keep the form that editors recognise.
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
  absl::StatusOr<Exit> exit = listening.ok() ? CommandLine().Run(argc, argv, console) : listening;
  if (!exit.ok() && Interrupted()) return 128 + InterruptSignal();
  if (exit.ok() && !Interrupted() && !console.status().ok()) exit = console.status();
  if (exit.ok()) return static_cast<int>(*exit);
  console.Note(ErrorText(exit.status()));
  return static_cast<int>(ExitFor(exit.status()));
}

}  // namespace
}  // namespace buildml::client

int main(int argc, char** argv) { return buildml::client::Main(argc, argv); }
