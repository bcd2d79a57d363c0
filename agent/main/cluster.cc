#include "agent/main/cluster.h"

#include <memory>
#include <utility>

#include "agent/cluster/service/controller.h"
#include "agent/cluster/service/identity_secret.h"
#include "agent/logic/backoff.h"
#include "agent/main/identity.h"
#include "agent/os/signals.h"
#include "common/base/log.h"
#include "common/base/periodic_task.h"
#include "common/base/program.h"
#include "common/base/service.h"
#include "common/base/status.h"
#include "common/http_server/http_server.h"

namespace buildml::agent {
namespace {

// How long a controller that has been replaced stays away. A rollout has ended it by then, and if
// the other one dies, this one is back within the server's lease.
constexpr absl::Duration kStandByTime = absl::Seconds(15);
constexpr absl::Duration kStopCheckTime = absl::Milliseconds(100);

absl::StatusOr<std::string> ReadClusterJoinToken(const std::string& file) {
  if (file.empty()) {
    return absl::InvalidArgumentError(
        "this cluster must join first: give --token-file a join token");
  }
  absl::StatusOr<std::string> token = rpc::ReadTokenFile(file);
  if (token.ok()) return token;
  return absl::InvalidArgumentError(Annotate(token.status(), "--token-file").message());
}

// One try at ConnectAsController. kAborted: the Secret could not be read or written, for now.
absl::StatusOr<rpc::Connection> TryToConnect(IdentitySecret& secret, const JoinOptions& options,
                                             ControllerIdentity& identity) {
  const auto passing = [](const absl::Status& status) {
    return absl::IsUnavailable(status) ? absl::AbortedError(status.message()) : status;
  };
  absl::StatusOr<ControllerIdentity> loaded = secret.Load();
  RETURN_IF_ERROR(passing(loaded.status()));
  identity = *std::move(loaded);
  if (identity.has_joined) {
    absl::StatusOr<rpc::Connection> server = ConnectIfKnown(identity.token, options);
    if (!absl::IsUnauthenticated(server.status())) return server;
    // The old token may have been revoked because it leaked, so it must not be proposed again.
    identity.token = rpc::NewToken();
    identity.has_joined = false;
    RETURN_IF_ERROR(passing(secret.Store(identity)));
  }
  RETURN_IF_ERROR(JoinWith(identity.instance_id, identity.token, options));
  identity.has_joined = true;
  RETURN_IF_ERROR(passing(secret.Store(identity)));
  return rpc::Connection::Open(options.server, identity.token);
}

// As ConnectAsAgent, with a Secret for a state folder. It waits for the API server.
absl::StatusOr<rpc::Connection> ConnectAsController(const ControllerSettings& settings,
                                                    kube::ApiClient& api, ControllerHealth& health,
                                                    const Interrupt& stop,
                                                    ControllerIdentity& identity) {
  IdentitySecret secret(api, settings.pods.namespace_name, settings.name, stop);
  const JoinOptions options = {
      .server = settings.pods.server, .name = settings.name, .join_token = [&] {
        health.SetProblem("joining the server");
        return ReadClusterJoinToken(settings.token_file);
      }};
  bool has_complained = false;
  for (Backoff backoff;;) {
    absl::StatusOr<rpc::Connection> server = TryToConnect(secret, options, identity);
    RETURN_IF_ERROR(stop.Check());
    if (!absl::IsAborted(server.status())) return server;
    const std::string problem(server.status().message());
    if (!std::exchange(has_complained, true)) LogWarning(problem, "; will keep trying");
    health.SetProblem(problem);
    stop.Sleep(backoff.Next());
  }
}

}  // namespace

absl::Status ServeCluster(const ControllerFlags& flags) {
  const Service service;
  if (flags.log_format == "json") UseJsonLog();
  ASSIGN_OR_RETURN(const ControllerSettings settings, ResolveControllerSettings(flags));
  if (settings.log_format == "json") UseJsonLog();
  ASSIGN_OR_RETURN(kube::ApiAccess access,
                   kube::ApiAccess::InCluster(settings.service_account_dir));
  LogInfo("buildagent-ml ", ProgramVersion(), " is starting as the controller ", settings.name);

  // The signal is left pending, since joining looks for it too.
  Interrupt stop;
  PeriodicTask signals;
  signals.Start(kStopCheckTime, [&stop] {
    if (IsStopPending()) stop.Raise();
    return kStopCheckTime;
  });
  kube::ApiClient api(std::move(access), settings.api_rate);
  ControllerHealth health(api);
  std::unique_ptr<server::HttpServer> probes;
  if (!settings.health_host.empty()) {
    auto started = server::HttpServer::Start(
        {.host = settings.health_host, .port = settings.health_port}, health.Routes());
    if (!started.ok()) {
      return absl::InvalidArgumentError(Annotate(started.status(), "health_listen").message());
    }
    probes = *std::move(started);
    LogInfo("serving probes and metrics on port ", probes->port());
  }

  do {
    ControllerIdentity identity;
    absl::StatusOr<rpc::Connection> server =
        ConnectAsController(settings, api, health, stop, identity);
    if (absl::IsCancelled(server.status())) break;
    RETURN_IF_ERROR(server.status());
    absl::Status end =
        Controller(settings, api, *std::move(server), identity.instance_id, health).Run(stop);
    if (end.ok()) break;
    if (!absl::IsAborted(end)) return end;
    LogWarning("another controller has taken over as ", settings.name, "; standing by for ",
               HumanDuration(kStandByTime));
  } while (stop.Sleep(kStandByTime));
  LogInfo("stopping; running Pods go on");
  return absl::OkStatus();
}

}  // namespace buildml::agent
