#include "server/program/serve.h"

#include <sys/resource.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "common/base/log.h"
#include "common/base/service.h"
#include "server/access/routes.h"
#include "server/admin/bucket_keeper.h"
#include "server/http/http_server.h"
#include "server/index/routes.h"
#include "server/publish/publisher.h"
#include "server/rpc/admin_service.h"
#include "server/rpc/blob_service.h"
#include "server/rpc/index_service.h"
#include "server/rpc/provenance_service.h"
#include "server/rpc/repo_service.h"
#include "server/rpc/rpc_server.h"
#include "server/rpc/trigger_service.h"
#include "server/settings/settings.h"
#include "server/statuses/sender.h"
#include "server/triggers/dispatcher.h"
#include "server/triggers/intake.h"

namespace buildml::server {
namespace {

constexpr std::chrono::seconds kStopGrace(5);

HttpRoutes MonitoringRoutes(Core& core, const Access& access) {
  const auto health = [&core](const HttpRequest&) -> HttpReply {
    const absl::Status status = core.loop.Health();
    if (status.ok()) return {.body = "ok\n"};
    return {.status = 503, .body = absl::StrCat(status.message(), "\n")};
  };
  const auto metrics = [&core](const HttpRequest&) -> HttpReply {
    // If the loop cannot answer, the counters are still worth having.
    core.loop
        .Call([&core](Turn& turn) {
          core.metrics.Sample(turn.scheduler);
          return absl::OkStatus();
        })
        .IgnoreError();
    return {.body = core.metrics.Render(),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  };
  const auto screen = [&access](const HttpRequest& request) {
    return ScreenMonitoring(access, request);
  };
  return {{.path = "/healthz", .handle = health},
          {.path = "/metrics", .handle = metrics, .screen = screen}};
}

// Each agent and each followed run holds a descriptor, and the usual soft limit is only 1024.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A call can wait minutes for a silent git remote or registry. With everything committed, the
// process may as well end under it.
void ExitAfterGrace() {
  std::thread([] {
    std::this_thread::sleep_for(kStopGrace);
    LogWarning("stopping without the calls that still wait for something remote");
    std::_Exit(0);
  }).detach();
}

std::string EndpointsJson(const std::string& grpc, const std::string& grpc_pin,
                          const std::string& http, const std::string& http_url,
                          const HttpRoutes& routes) {
  nlohmann::json document = {
      {"grpc", grpc}, {"grpc_pin", grpc_pin}, {"http", http}, {"http_url", http_url}};
  for (const HttpRoute& route : routes) {
    document["routes"].push_back(
        absl::StrCat(route.method, " ", route.path, route.is_prefix ? "*" : ""));
  }
  return document.dump(2) + "\n";
}

}  // namespace

absl::Status Serve(const ServerFlags& flags) {
  const Service service;
  RaiseDescriptorLimit();
  ASSIGN_OR_RETURN(const ListenAddress rpc_address, ListenAddress::Parse(flags.listen));
  ASSIGN_OR_RETURN(const ListenAddress http_address, ListenAddress::Parse(flags.http_listen));
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings(flags.config));
  if (flags.data_dir.empty()) return absl::InvalidArgumentError("--data-dir is empty");
  const Path data_dir = std::filesystem::absolute(flags.data_dir);
  if (flags.take_over) return TakeOver(data_dir, settings.core.storage);
  ASSIGN_OR_RETURN(const std::unique_ptr<Core> core, Core::Open(data_dir, settings.core));
  ASSIGN_OR_RETURN(const std::unique_ptr<BucketKeeper> bucket_keeper, BucketKeeper::Start(*core));
  const Path endpoints = data_dir / "endpoints.json";
  RETURN_IF_ERROR(RemoveTree(endpoints));
  ASSIGN_OR_RETURN(const Certificate rpc_tls,
                   OpenCertificate(settings.tls, data_dir, rpc_address.ip));
  ASSIGN_OR_RETURN(const Certificate http_tls,
                   OpenCertificate(settings.tls, data_dir, http_address.ip));

  // What observes the core is made before it starts, and outlives its stop.
  core->Observe(StatusObserver(core->notifier));

  RETURN_IF_ERROR(publish::Install(*core, settings.publishing, data_dir / "outbox"));
  RETURN_IF_ERROR(core->Start());
  const absl::Cleanup stop = [&core] { core->Stop(); };

  ASSIGN_OR_RETURN(const std::unique_ptr<Access> access, Access::Open(data_dir, *core));

  HttpRoutes routes = MonitoringRoutes(*core, *access);
  routes.push_back(index::Route(core->readers, core->blobs, *access));
  AddWebhookRoutes(*core, settings.triggers.webhook_size, routes);

  Services services;
  AddUserServices(*core, *access, services);
  AddRepoService(*core, services);
  AddTriggerService(*core, services);
  AddAgentServices(*core, *access, services);
  AddBlobService(*core, *access, services);
  AddIndexService(*core, services);
  AddAdminService(*core, services);
  AddTokenServices(*access, services);
  ASSIGN_OR_RETURN(const auto signer, provenance::SigningKey::Open(data_dir / "provenance.key"));
  AddProvenanceService(*core, signer, services);

  ASSIGN_OR_RETURN(const auto http, HttpServer::Start({.host = http_address.ip,
                                                       .port = http_address.port,
                                                       .certificate = http_tls.chain,
                                                       .key = http_tls.key},
                                                      routes));

  ASSIGN_OR_RETURN(const auto rpc, RpcServer::Start(rpc_address.WithPort(rpc_address.port), rpc_tls,
                                                    *access, std::move(services)));
  const std::string grpc_at = rpc_address.WithPort(rpc->port());
  const std::string http_at = http_address.WithPort(http->port());
  const std::string http_url = (http_tls.pin.empty() ? "http://" : "https://") + http_at;
  const TriggerDispatcher dispatcher(*core, settings.triggers);
  const StatusSender statuses(*core, settings.public_url.empty() ? http_url : settings.public_url,
                              settings.triggers.status_spacing);
  RETURN_IF_ERROR(
      WriteFileDurably(endpoints, EndpointsJson(grpc_at, rpc_tls.pin, http_at, http_url, routes)));
  LogInfo("serving gRPC on ", rpc_tls.Pinned(grpc_at), " and HTTP on ", http_url, " from ",
          data_dir.string());

  service.Run({.prove_alive = [&core] {
    core->loop.Call([](Turn&) { return absl::OkStatus(); }).IgnoreError();
  }});
  LogInfo("stopping; builds on agents go on");
  core->Stop();
  RETURN_IF_ERROR(RemoveTree(endpoints));
  ExitAfterGrace();
  return absl::OkStatus();
}

}  // namespace buildml::server
