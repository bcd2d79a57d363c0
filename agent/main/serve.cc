#include "agent/main/serve.h"

#include <chrono>
#include <cstdlib>
#include <future>
#include <optional>

#include "agent/main/agent.h"
#include "agent/main/exit_status.h"
#include "agent/main/identity.h"
#include "agent/os/signals.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/service.h"

namespace buildml::agent {
namespace {

// The longest wait for the agent's threads at exit. Everything is recoverable from disk, so one
// stuck on a dead server or tool is abandoned.
constexpr std::chrono::seconds kShutdownTime(2);

absl::Status RunUntilStopped(Agent& agent, const Flags& flags, const Service& service) {
  auto served = std::async(std::launch::async, [&agent] {
    absl::Status refusal = agent.Run();
    // Makes service.Run return when the agent has ended by itself, with no signal.
    RequestOwnStop();
    return refusal;
  });
  const auto reload = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Settings settings, ResolveSettings(flags));
    agent.Configure(settings);
    return absl::OkStatus();
  };
  service.Run({.reload = reload, .prove_alive = [&agent] { agent.ProveAlive(); }});
  const bool is_serving = served.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  const bool going_away = is_serving && agent.HandBackIfGoingAway();
  agent.Stop();
  const absl::Status refusal = served.get();
  if (refusal.ok()) LogInfo(going_away ? "stopping" : "stopping; running jobs go on");
  return refusal.ok() ? refusal : absl::PermissionDeniedError(refusal.message());
}

}  // namespace

absl::StatusOr<std::string> ReadJoinToken(const Settings& settings) {
  if (settings.token_file.empty()) {
    return absl::InvalidArgumentError(
        "this host must join first: run `buildagent-ml join`, or give --token-file a join token, "
        "such as agent.token in the server's data folder");
  }
  absl::StatusOr<std::string> token =
      rpc::ReadTokenFile(settings.token_file == "-" ? "/dev/stdin" : settings.token_file);
  if (token.ok()) return token;
  return absl::InvalidArgumentError(Annotate(token.status(), "--token-file").message());
}

absl::Status Serve(const Flags& flags) {
  const Service service;
  if (flags.log_format == "json") UseJsonLog();
  ASSIGN_OR_RETURN(const Settings settings, ResolveSettings(flags));
  if (settings.log_format == "json") UseJsonLog();
  ASSIGN_OR_RETURN(StateFolder state, StateFolder::Open(settings.state_dir));
  LogInfo("buildagent-ml ", ProgramVersion(), " is starting as ", settings.name);
  absl::StatusOr<rpc::Connection> server = ConnectAsAgent(
      state, {.server = settings.server, .name = settings.name, .join_token = [&settings] {
                return ReadJoinToken(settings);
              }});
  if (absl::IsCancelled(server.status())) return absl::OkStatus();
  RETURN_IF_ERROR(server.status());

  std::optional<Agent> agent(std::in_place, settings, std::move(state), *std::move(server));
  absl::Status refusal = RunUntilStopped(*agent, flags, service);
  auto ended = std::async(std::launch::async, [&agent] { agent.reset(); });
  if (ended.wait_for(kShutdownTime) != std::future_status::ready) std::_Exit(Conclude(refusal));
  return refusal;
}

}  // namespace buildml::agent
