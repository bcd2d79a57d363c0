// buildagent-ml: runs a buildml server's jobs on this host.

#include <sys/stat.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <optional>

#include "agent/program/agent.h"
#include "agent/runners/supervisor.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr int kBadUsage = 2;
constexpr int kRefused = 3;
// Everything is recoverable from disk, so a thread stuck on a dead server or tool is not awaited.
constexpr std::chrono::seconds kShutdownTime(2);

// Returns an exit status if there is nothing more to do.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Runs a buildml server's jobs on this host.", "buildagent-ml");
  app.option_defaults()->take_last();
  const auto option = [&app](const char* name, auto& target, const char* type, const char* help) {
    return app.add_option(name, target, help)->type_name(type);
  };
  option("--server", flags.server, "ADDR", "The server's HOST:PORT (default 127.0.0.1:7420)");
  option("--token-file", flags.token_file, "FILE", "Holds the server's agent token (required)");
  option("--state-dir", flags.state_dir, "DIR", "For workspaces, mirrors and caches (required)");
  option("--name", flags.name, "NAME", "This agent's name (default: the host name)");
  option("--config", flags.config, "FILE", "A YAML settings file; flags override it");
  option("--engine", flags.engine, "ENGINE",
         "podman, docker or none (default: the first that is installed)");
  app.add_flag_function(
      "--allow-host-jobs", [&flags](int64_t count) { flags.allow_host_jobs = count > 0; },
      "Run jobs that have no image directly on this host, as this user");
  option("--cpus", flags.cpus, "N", "CPUs to offer (default: all)");
  option("--memory", flags.memory, "SIZE", "Memory to offer, such as 64Gi (default: all)");
  option("--label", flags.labels, "K=V", "A label for runs_on; may be repeated")
      ->take_all()
      ->allow_extra_args(false);
  app.set_version_flag("--version", std::string("buildagent-ml ") + ProgramVersion());
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  return std::nullopt;
}

int Serve(const Settings& settings, StateFolder state, rpc::Connection server) {
  std::optional<Agent> agent(std::in_place, settings, std::move(state), std::move(server));
  auto served = std::async(std::launch::async, [&agent] {
    absl::Status refusal = agent->Run();
    // Ends the wait below when no signal has.
    kill(getpid(), SIGTERM);
    return refusal;
  });
  WaitForStopSignal();
  agent->Stop();
  const absl::Status refusal = served.get();
  refusal.ok() ? LogInfo("stopping; running jobs go on") : LogError(refusal.message());
  const int status = refusal.ok() ? 0 : kRefused;
  auto ended = std::async(std::launch::async, [&agent] { agent.reset(); });
  if (ended.wait_for(kShutdownTime) != std::future_status::ready) std::_Exit(status);
  return status;
}

absl::StatusOr<int> Start(const Flags& flags) {
  ASSIGN_OR_RETURN(const Settings settings, ResolveSettings(flags));
  const absl::StatusOr<std::string> token = rpc::ReadTokenFile(settings.token_file);
  RETURN_IF_ERROR(Annotate(token.status(), "--token-file"));
  ASSIGN_OR_RETURN(rpc::Connection server, rpc::Connection::Open(settings.server, *token));
  ASSIGN_OR_RETURN(StateFolder state, StateFolder::Open(settings.state_dir));
  LogInfo("buildagent-ml ", ProgramVersion(), " is starting as ", settings.name);
  return Serve(settings, std::move(state), std::move(server));
}

int Main(int argc, char** argv) {
  // Jobs' files must be readable by a container's user; the folders above them are private.
  umask(022);
  if (argc == 3 && absl::string_view(argv[1]) == "supervise") {
    return Supervise(AttemptFolder(argv[2]));
  }
  Flags flags;
  if (const std::optional<int> status = ParseFlags(argc, argv, flags)) return *status;
  HoldStopSignals();
  const absl::StatusOr<int> status = Start(flags);
  if (status.ok()) return *status;
  std::cerr << "buildagent-ml: " << PrintableLines(status.status().message()) << "\n";
  return kBadUsage;
}

}  // namespace
}  // namespace buildml::agent

int main(int argc, char** argv) { return buildml::agent::Main(argc, argv); }
