#include "server/main/services.h"

#include <set>

#include "server/api/grpc/admin_service.h"
#include "server/api/grpc/agent_service.h"
#include "server/api/grpc/blob_service.h"
#include "server/api/grpc/cache_service.h"
#include "server/api/grpc/comparison_service.h"
#include "server/api/grpc/compile_cache_service.h"
#include "server/api/grpc/fleet_service.h"
#include "server/api/grpc/identity_service.h"
#include "server/api/grpc/index_service.h"
#include "server/api/grpc/promotion_service.h"
#include "server/api/grpc/provenance_service.h"
#include "server/api/grpc/quota_service.h"
#include "server/api/grpc/repo_service.h"
#include "server/api/grpc/run_service.h"
#include "server/api/grpc/secret_service.h"
#include "server/api/grpc/shell_service.h"
#include "server/api/grpc/token_service.h"
#include "server/api/grpc/trigger_service.h"
#include "server/api/health/compile_store_metrics.h"
#include "server/api/health/identity_metrics.h"
#include "server/api/health/limit_metrics.h"
#include "server/api/health/quota_metrics.h"
#include "server/api/health/remote_metrics.h"
#include "server/api/health/run_memory_metrics.h"
#include "server/api/web/routes.h"
#include "server/compile/routes.h"
#include "server/identity/documents.h"
#include "server/provenance/key_route.h"
#include "server/publish/index/routes.h"
#include "server/publish/index/upload_route.h"

namespace buildml::server {

void ObserveCalls(Server& server, RecoveryFileWriter& recovery, ServiceRegistry& services) {
  std::set<std::string> flushed;
  for (const auto& [path, rule] : services.rules()) {
    if (rule.audited && rule.method != "Join") flushed.insert(rule.method);
  }
  services.observe = [&server, &recovery, flushed](const std::string& method, absl::StatusCode code,
                                                   absl::Duration time) {
    if (flushed.contains(method)) recovery.Flush();
    server.metrics.ObserveRpc(method, code, time);
  };
}

ServiceRegistry ServicesOf(Server& server, Access& access, EventIntake& intake,
                           BackupSender& backups, IntegrityChecker& checker) {
  ServiceRegistry services;
  if (server.loop.barrier().enabled()) services.barrier = &server.loop.barrier();
  AddRunService(server.readers, server.loop, server.deps, server.runs, server.previewer,
                server.run_streams, server.followers, server.rate_limits, services);
  AddFleetService(server.loop, access.tokens(), services);
  AddCacheService(server.readers, server.loop, server.retention, server.compile_store, services);
  AddCompileCacheServices(server.readers, server.assignments, server.compile_access,
                          server.entered_attempts, server.compile_store, server.compile_leases,
                          services);
  AddSecretService(server.readers, server.loop, server.vault, services);
  AddQuotaService(server.readers, server.loop, services);
  AddIdentityService(server.issuer_keys.get(), server.id_tokens, services);
  AddRepoService(server.readers, server.mirrors, server.repos, server.trees, services);
  AddTriggerService(server.readers, intake, server.followers, server.rate_limits,
                    server.remote_calls, services);
  AddComparisonService(server.readers, server.mirrors, server.blobs, server.runs, services);
  AddAgentService(server.readers, server.loop, server.connections, server.assignments, server.blobs,
                  server.logs, server.mirrors, server.notifier, server.id_tokens,
                  server.rate_limits, server.settings.plan.registries, access.pod_tokens(),
                  services);
  AddBlobService(server.blobs, server.assignments, access, server.metrics,
                 server.settings.scheduler.max_artifact, services);
  AddIndexService(server.readers, server.loop, server.settings.plan.approvals, services);
  AddPromotionService(server.deps, server.runs, server.rate_limits, services);
  AddAdminService(backups, checker, server.retention, services);
  AddShellService(server.readers, server.loop, server.connections, server.assignments,
                  server.entered_attempts, services);
  AddTokenServices(access, services);
  AddProvenanceService(server.readers, server.signer, services);
  return services;
}

HttpRoutes RoutesOf(Server& server, const Settings& settings, const Path& data_dir, Access& access,
                    Monitor& monitor, EventIntake& intake) {
  // Probes and the issuer's keys must answer while the bucket is out of reach, and the compiler
  // cache has no database.
  HttpRoutes routes = monitor.Routes(access);
  compile::AddRoutes(server.compile_store, server.compile_access, server.entered_attempts, access,
                     routes);
  const std::string issuer = settings.server.identity ? settings.server.identity->issuer : "";
  for (HttpRoute& route : identity::PublicRoutes(data_dir, issuer)) {
    routes.push_back(std::move(route));
  }
  for (HttpRoute& route : routes) route.is_never_held = true;

  web::AddRoutes(server.readers, server.loop, server.deps, server.blobs, server.logs, access,
                 routes);
  routes.push_back(index::Route(server.readers, server.loop, server.blobs, server.signer, access));
  routes.push_back(CosignKeyRoute(server.signer));
  routes.push_back(
      index::UploadRoute({server.readers, server.loop, server.blobs, access, server.rate_limits,
                          server.settings.plan.approvals, server.settings.scheduler.max_artifact}));
  intake.AddWebhookRoutes(settings.triggers.webhook_size, routes);
  return routes;
}

void AddMetricSources(Server& server, Monitor& monitor) {
  monitor.AddSource([&server] { return RenderQuotas(server.readers, server.loop); });
  monitor.AddSource([&server] {
    return RenderCompileStore(server.compile_store.Stats(), server.compile_leases.Stats());
  });
  monitor.AddSource([&server] { return RenderRunMemory(server.run_memory); });
  monitor.AddSource([&server] { return RenderRemotes(server.remote_calls.usage()); });
  monitor.AddCheck([&server] { return server.planners.Health(); });
  monitor.AddSource([&server] { return RenderRateLimits(server.rate_limits.stats()); });
  monitor.AddSource(
      [&server] { return RenderIdentity(server.issuer_keys.get(), server.id_tokens); });
}

}  // namespace buildml::server
