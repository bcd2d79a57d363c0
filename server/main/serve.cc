#include "server/main/serve.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "common/api/data_folder.h"
#include "common/base/log.h"
#include "common/base/service.h"
#include "common/http_server/http_server.h"
#include "server/access/auth/stale_tokens.h"
#include "server/api/grpc/notification_service.h"
#include "server/api/grpc/rpc_server.h"
#include "server/api/health/barrier_metrics.h"
#include "server/api/health/failover_metrics.h"
#include "server/forge/statuses/reports.h"
#include "server/forge/statuses/sender.h"
#include "server/forge/triggers/dispatcher.h"
#include "server/forge/triggers/intake.h"
#include "server/main/credential_watcher.h"
#include "server/main/ports.h"
#include "server/main/services.h"
#include "server/main/settings.h"
#include "server/main/standing_by.h"
#include "server/maintenance/bucket_ownership.h"
#include "server/maintenance/recovery_file.h"
#include "server/maintenance/replicator.h"
#include "server/maintenance/startup.h"
#include "server/notifications/reports.h"
#include "server/notifications/sender.h"

namespace buildml::server {
namespace {

constexpr std::chrono::seconds kStopGrace(5);
// How long a restart waits for the webhooks and other short requests that are under way.
constexpr absl::Duration kHandOverPatience = absl::Seconds(2);

// Each agent and each followed run holds a descriptor, and the usual soft limit is only 1024.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  // The kernel doubles the table of descriptors as it fills, and meanwhile stops every thread that
  // opens one, for milliseconds. Using a high number once makes it large before anyone is served.
  constexpr rlim_t kTableSize = 32768;
  const auto highest = static_cast<int>(std::min(limit.rlim_cur, kTableSize) - 1);
  const Fd used(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, highest));
}

// Calls `end`, which must end the process, after kStopGrace. A call can wait minutes for a silent
// name server or bucket, and everything is committed by now, so it is not worth waiting for.
void EndAfterGrace(std::function<void()> end) {
  std::thread([end = std::move(end)] {
    std::this_thread::sleep_for(kStopGrace);
    LogWarning("stopping without the calls that still wait for something remote");
    end();
  }).detach();
}

std::vector<std::string> ArgumentsOf(const ServerFlags& flags) {
  std::vector<std::string> arguments = {"--data-dir=" + flags.data_dir, "--listen=" + flags.listen,
                                        "--http-listen=" + flags.http_listen,
                                        "--log-format=" + flags.log_format};
  if (!flags.config.empty()) arguments.push_back("--config=" + flags.config);
  return arguments;
}

// Checks the settings for a reload. `is_serving` is false for a standby.
absl::Status CheckNextSettings(const ServerFlags& flags, const Path& data_dir, bool is_serving) {
  ASSIGN_OR_RETURN(const Settings next, ReadSettings(flags.config, data_dir));
  if (!is_serving && !next.failover) {
    return absl::FailedPreconditionError("a standby cannot go on without the `failover` setting");
  }
  for (const std::string& text : {flags.listen, flags.http_listen}) {
    ASSIGN_OR_RETURN(const ListenAddress address, ListenAddress::Parse(text));
    // A standby makes no certificate, since it is to get the holder's.
    if (!is_serving && NeedsNewCertificate(next.tls, data_dir, address.ip)) continue;
    RETURN_IF_ERROR(Port::Open(address, next, data_dir).status());
  }
  if (next.failover) return failover::CheckSettings(*next.failover, data_dir);
  const auto& bucket = next.server.storage.s3;
  return bucket ? ClaimBucket(s3::Bucket(*bucket), data_dir).status() : absl::OkStatus();
}

// Returns nothing once `waiting` is done. If it is told to stop or to restart first, it returns as
// ServeOnce does.
std::optional<bool> StandBy(const Service& service, const ServerFlags& flags, const Path& data_dir,
                            StandbyServer& waiting, std::vector<int>& kept) {
  if (!waiting.has_port()) return std::nullopt;
  const std::optional<bool> restart =
      service.RunUntil({.reload = [&] { return CheckNextSettings(flags, data_dir, false); },
                        .reloads_by_restart = true},
                       [&waiting] { return waiting.standby().is_done(); });
  if (!restart) return std::nullopt;
  LogInfo(*restart ? "restarting with the new settings" : "stopping");
  if (*restart) kept = {-1, waiting.HandOverPort()};
  EndAfterGrace([service, flags, restart = *restart, kept] {
    if (restart) service.Restart(ArgumentsOf(flags), kept);
    std::_Exit(0);
  });
  return restart;
}

// Serves until it is told to stop or to restart, and returns true for a restart. It writes the
// ports that it got into `flags`, and for a restart their sockets into `kept`. With failover it
// first waits for the lease, which it leaves in `holder`.
absl::StatusOr<bool> ServeOnce(const Service& service, ServerFlags& flags, std::vector<int>& kept,
                               std::unique_ptr<failover::Holder>& holder) {
  ASSIGN_OR_RETURN(const ListenAddress rpc_address, ListenAddress::Parse(flags.listen));
  ASSIGN_OR_RETURN(const ListenAddress http_address, ListenAddress::Parse(flags.http_listen));
  if (flags.data_dir.empty()) return absl::InvalidArgumentError("--data-dir is empty");
  const Path data_dir = std::filesystem::absolute(flags.data_dir);
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings(flags.config, data_dir));
  if (flags.take_over) {
    ASSIGN_OR_RETURN(const auto issuer,
                     ServeIssuerFirst(service, http_address, settings, data_dir));
    RETURN_IF_ERROR(failover::TakeOverByHand(data_dir, settings.server.storage));
    RETURN_IF_ERROR(SkipIdsOfOldServer(data_dir, settings.server.storage));
    return false;
  }
  if (!flags.accept_loss.empty()) {
    RETURN_IF_ERROR(AcceptLoss(data_dir, flags.accept_loss));
    return false;
  }
  std::unique_ptr<StandbyServer> waiting;
  if (settings.failover) {
    LeaveFirstProcess(service, ArgumentsOf(flags));
    ASSIGN_OR_RETURN(waiting, StandbyServer::Start(service, http_address, settings, data_dir));
    if (const auto restart = StandBy(service, flags, data_dir, *waiting, kept)) return *restart;
    ASSIGN_OR_RETURN(holder, waiting->standby().Finish());
  }
  const bool has_waited = waiting != nullptr && waiting->has_port();
  ASSIGN_OR_RETURN(auto early_http, ServeIssuerFirst(service, http_address, settings, data_dir));
  RETURN_IF_ERROR(PrepareDataFolder(data_dir, settings.server.storage));
  // No caller has seen a lost run, but the old holder's log and its database name it.
  if (holder && holder->may_lack_commits()) {
    RETURN_IF_ERROR(SkipIdsOfOldServer(data_dir, settings.server.storage));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Open(data_dir, settings.server));
  const StorageSettings& storage = settings.server.storage;
  // Server::Open makes the issuer's first key, without which an earlier sign-in has failed.
  if (storage.s3) storage.s3->keys->ForgetFailure();
  ASSIGN_OR_RETURN(
      const std::unique_ptr<BucketOwnership> ownership,
      holder ? BucketOwnership::UnderLease(storage) : BucketOwnership::Claim(data_dir, storage));
  // Declared before `stop`, so that it outlives the loop that calls its observer.
  std::optional<Replicator> replicator;
  if (ownership != nullptr && storage.replicate) {
    replicator.emplace(data_dir, storage.interval, *ownership, server->vault, server->readers,
                       server->blobs, server->logs, server->loop.barrier());
    server->Observe(replicator->Observer());
  }
  const absl::Cleanup stop_holder = [&holder] {
    if (holder) holder->Stop();
  };
  std::optional<BarrierKeeper> keeper;
  if (holder) {
    RETURN_IF_ERROR(holder->Start());
    replicator->CopyAtOnce(server->mirrors);
    keeper.emplace(server->loop.barrier(), [&](const auto& cancelled) -> absl::Status {
      RETURN_IF_ERROR(replicator->SendAccessFiles());
      return holder->SyncDatabase(cancelled);
    });
  }
  if (replicator) replicator->Start();
  const Path endpoints = data_dir / "endpoints.json";
  RETURN_IF_ERROR(RemoveTree(endpoints));
  ASSIGN_OR_RETURN(Port rpc_port, Port::Open(rpc_address, settings, data_dir));
  ASSIGN_OR_RETURN(Port http_port, Port::Open(http_address, settings, data_dir));

  server->Observe(StatusObserver(server->notifier));
  server->Observe(NotificationObserver(settings.receivers, server->notifier));
  server->Observe(SavingsObserver(server->metrics));
  // Resumed runs are planned before the HTTP port is open, so the address is also set ahead of it.
  server->public_url.Set(settings.public_url.empty() ? http_port.Url() : settings.public_url);
  RETURN_IF_ERROR(server->Start());
  const absl::Cleanup stop = [&server] { server->Stop(); };

  ASSIGN_OR_RETURN(const std::unique_ptr<Access> access,
                   Access::Open(data_dir, server->vault, server->readers, server->loop));

  // The HTTP and gRPC servers are declared after these parts, which they call, and so stop first.
  Monitor monitor(server->readers, server->loop, server->connections, server->retention,
                  server->metrics);
  AddMetricSources(*server, monitor);
  if (holder) {
    monitor.AddSource(
        [&] { return RenderFailover(holder->Describe()) + RenderBarrier(keeper->stats()); });
  }
  EventIntake intake(server->readers, server->loop, server->vault, settings.server.github_apps,
                     server->notifier);
  BackupSender backups(data_dir, storage.s3.has_value(), server->readers, server->blobs,
                       server->mirrors, server->retention);
  IntegrityChecker checker(data_dir, server->readers, server->loop, server->blobs, server->logs,
                           server->mirrors, server->vault, server->retention);
  const HttpRoutes routes = RoutesOf(*server, settings, data_dir, *access, monitor, intake);
  ServiceRegistry services = ServicesOf(*server, *access, intake, backups, checker);
  AddNotificationService(server->readers, settings.receivers, services);
  RETURN_IF_ERROR(RecordKeyFiles(data_dir, server->readers, server->loop));
  RecoveryFileWriter recovery(data_dir, server->readers, server->loop, server->mirrors,
                              server->notifier);
  ObserveCalls(*server, recovery, services);

  HttpOptions http_options = HttpOptionsOf(http_port, service);
  if (has_waited) http_options.socket = waiting->HandOverPort();
  ASSIGN_OR_RETURN(const auto http,
                   ServeHttp(std::move(early_http), std::move(http_options), *server, routes));
  http_port.address.port = http->port();
  const std::string public_url =
      settings.public_url.empty() ? http_port.Url() : settings.public_url;
  server->compile_access.SetServerUrl(public_url);
  server->public_url.Set(public_url);
  ASSIGN_OR_RETURN(
      const auto rpc,
      RpcServer::Start(rpc_address.ip, rpc_address.port,
                       Fd(has_waited ? -1 : service.KeptDescriptor(kKeptRpcSocket)), rpc_port.tls,
                       *access, server->rate_limits, std::move(services)));
  rpc_port.address.port = rpc->port();
  flags.listen = rpc_port.Text();
  flags.http_listen = http_port.Text();

  const PlanSettings& plan = settings.server.plan;
  DeliveryHandler handler(server->readers, server->loop, server->mirrors, server->remote_calls,
                          server->notifier, server->runs, plan.limits, plan.retry,
                          settings.receivers, server->rate_limits);
  const TriggerDispatcher dispatcher(server->readers, server->loop, server->mirrors,
                                     server->remote_calls, server->notifier, handler, plan.limits,
                                     settings.triggers);
  const StatusSender statuses(server->readers, server->loop, server->vault, server->forge_tokens,
                              server->notifier, public_url, settings.triggers.status_spacing);
  const NotificationSender notifications(server->readers, server->loop, server->notifier,
                                         settings.receivers, public_url);
  const StaleTokenRemover stale_tokens(server->readers, server->loop, access->tokens(),
                                       server->retention.ages().history,
                                       settings.server.retention.interval);
  RETURN_IF_ERROR(WriteFileDurably(endpoints, EndpointsJson(rpc_port, http_port, routes)));
  LogInfo("serving gRPC on ", rpc_port.tls.Pinned(flags.listen), " and HTTP on ", http_port.Url(),
          " from ", data_dir.string());
  if (holder) {
    holder->OnServing([&] { return replicator->HasCopiedAll() && replicator->Flush().ok(); });
  }

  const auto use_certificate = [&](const Certificate& next) -> absl::Status {
    if (http_port.tls.is_renewable) {
      RETURN_IF_ERROR(http->SetCertificate(next.chain, next.key));
      http_port.tls = next;
    }
    if (rpc_port.tls.is_renewable) {
      RETURN_IF_ERROR(rpc->SetCertificate(next));
      rpc_port.tls = next;
    }
    return WriteFileDurably(endpoints, EndpointsJson(rpc_port, http_port, routes));
  };
  std::optional<CredentialWatcher> watcher(std::in_place, settings,
                                           (http_port.tls.is_renewable ? http_port : rpc_port).tls,
                                           use_certificate);

  const auto check_settings = [&] { return CheckNextSettings(flags, data_dir, true); };
  const auto prove_alive = [&server] {
    server->loop.Call([](LoopContext&) { return absl::OkStatus(); }).IgnoreError();
  };
  const bool restart = service.Run(
      {.reload = check_settings, .reloads_by_restart = true, .prove_alive = prove_alive});
  LogInfo(restart ? "restarting with the new settings" : "stopping", "; builds on agents go on");
  watcher.reset();
  if (restart) kept = {rpc->HandOver(), http->HandOver(kHandOverPatience)};
  server->Stop();
  RETURN_IF_ERROR(RemoveTree(endpoints));
  if (holder) holder->Close(replicator->Flush());
  EndAfterGrace([service, flags, restart, kept] {
    if (restart) service.Restart(ArgumentsOf(flags), kept);
    std::_Exit(0);
  });
  return restart;
}

}  // namespace

absl::Status Serve(const ServerFlags& given) {
  const Service service;
  RaiseDescriptorLimit();
  ServerFlags flags = given;
  std::vector<int> kept;
  std::unique_ptr<failover::Holder> holder;
  ASSIGN_OR_RETURN(const bool restart, ServeOnce(service, flags, kept, holder));
  if (restart) service.Restart(ArgumentsOf(flags), kept);
  if (holder) holder->Release();
  return absl::OkStatus();
}

}  // namespace buildml::server
