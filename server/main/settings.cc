#include "server/main/settings.h"

#include <arpa/inet.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/config/config_file.h"
#include "server/identity/server_token.h"
#include "server/main/approval_settings.h"
#include "server/main/registry_settings.h"

namespace buildml::server {
namespace {

void ReadLimits(ConfigMap& map, ServerSettings& settings) {
  map.ReadPositive("pipeline_size", settings.plan.limits.file_size);
  map.ReadPositive("jobs_per_run", settings.plan.limits.jobs);
  map.ReadPositive("run_memory", settings.run_memory.budget);
  map.ReadPositive("planning_time", settings.plan.limits.planning_time);
  map.ReadPositive("hold_time", settings.plan.max_hold);
  map.ReadPositive("artifact_size", settings.scheduler.max_artifact);
  map.ReadPositive("log_size", settings.scheduler.max_log);
}

void ReadScheduling(ConfigMap& map, ServerSettings& settings) {
  map.Parse("default_arch", [&settings](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(settings.plan.default_arch, ParseArch(text));
    return absl::OkStatus();
  });
  SchedulerSettings& scheduler = settings.scheduler;
  map.ReadPositive("agent_lease", scheduler.agent_lease);
  map.ReadPositive("queue_deadline", scheduler.queue_deadline);
  map.Read("hosts_on_demand", scheduler.hosts_on_demand);
  map.Read("max_warm_wait", scheduler.max_warm_wait);
  map.Read("preemption", scheduler.policies.preempt);
  map.ReadPositive("ageing", scheduler.ageing);
  map.ReadPositive("faults_to_suspend", scheduler.faults_to_suspend);
  map.ReadPositive("probe_interval", scheduler.probe_interval);
}

void ReadRetention(ConfigMap& map, ServerSettings& settings) {
  map.Read("max_age", settings.retention.max_age);
  map.Read("max_size", settings.retention.max_size);
  map.Read("min_free", settings.retention.min_free);
  if (map.Has("history")) map.Read("history", settings.retention.history.emplace());
  if (map.Has("audit")) map.Read("audit", settings.retention.audit.emplace());
  map.ReadPositive("interval", settings.retention.interval);
}

void ReadRemotes(ConfigMap& map, ServerSettings& settings) {
  map.ReadPositive("tries", settings.plan.retry.tries);
  map.Read("retry_delay", settings.plan.retry.delay);
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const Path& path, const Path& data_dir) {
  Settings settings;
  if (path.empty()) return settings;
  // `issuer` is filled in at the end, since `identity` is read after the keys that use its token.
  const auto issuer = std::make_shared<identity::Settings>();
  const credentials::OwnToken sign = [issuer, data_dir](const std::string& audience) {
    return identity::SignServerToken(data_dir, *issuer, audience);
  };
  RETURN_IF_ERROR(ConfigMap::ReadFile(path, [&](ConfigMap& file) {
    const credentials::OwnToken own_token = file.Has("identity") ? sign : nullptr;
    file.ReadMap("tls", [&](ConfigMap& map) { settings.tls = ReadTlsSettings(map); });
    file.ReadMap("limits", [&](ConfigMap& map) {
      ReadLimits(map, settings.server);
      map.ReadPositive("webhook_size", settings.triggers.webhook_size);
    });
    file.ReadMap("rate_limits",
                 [&](ConfigMap& map) { settings.server.rate_limits = ReadRateLimitSettings(map); });
    file.ReadMap("triggers", [&](ConfigMap& map) { ReadTriggerSettings(map, settings.triggers); });
    file.ReadMaps("github_apps",
                  [&](ConfigMap& map) { ReadGitHubApp(map, settings.server.github_apps); });
    for (const auto& [name, app] : settings.server.github_apps) {
      if (!app.webhook_secret.empty()) settings.triggers.apps_with_webhooks.insert(name);
    }
    file.ReadMaps("notifications", [&](ConfigMap& map) { ReadReceiver(map, settings.receivers); });
    file.Parse("public_url", [&](const std::string& url) {
      settings.public_url = url;
      if (url.starts_with("https://") || url.starts_with("http://")) return absl::OkStatus();
      return absl::InvalidArgumentError("must start with https:// or http://");
    });
    file.ReadMap("scheduling", [&](ConfigMap& map) { ReadScheduling(map, settings.server); });
    file.ReadMap("storage", [&](ConfigMap& map) {
      settings.server.storage = ReadStorageSettings(map, own_token);
    });
    file.ReadMap("failover", [&](ConfigMap& map) {
      settings.failover = failover::ReadSettings(map, settings.server.storage);
    });
    file.ReadMap("retention", [&](ConfigMap& map) { ReadRetention(map, settings.server); });
    file.ReadMap("compile_cache", [&](ConfigMap& map) {
      settings.server.compile_cache = compile::ReadSettings(map);
    });
    file.ReadMap("remotes", [&](ConfigMap& map) { ReadRemotes(map, settings.server); });
    file.ReadMaps("registries", [&](ConfigMap& map) {
      settings.server.plan.registries.push_back(ReadRegistryRule(map, own_token));
    });
    file.ReadMap("publishing", [&](ConfigMap& map) {
      settings.server.publishing = publish::ReadPublishingSettings(map, own_token);
    });
    file.ReadMap("identity", [&](ConfigMap& map) {
      settings.server.identity =
          identity::ReadSettings(map, settings.public_url, settings.server.publishing);
      settings.server.plan.issues_id_tokens = true;
    });
    file.ReadMaps("approvals", [&](ConfigMap& map) {
      ReadRequiredApprovals(map, settings.server.publishing, settings.server.plan.approvals);
    });
    file.Read("buildx", settings.server.plan.buildx);
  }));
  *issuer = settings.server.identity.value_or(identity::Settings());
  // The bucket's login may hold `sign`, and with it `issuer` itself.
  issuer->bucket.reset();
  return settings;
}

absl::StatusOr<ListenAddress> ListenAddress::Parse(const std::string& text) {
  ListenAddress address;
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || !absl::SimpleAtoi(text.substr(colon + 1), &address.port) ||
      address.port < 0 || address.port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", text, "\" is not an address; write HOST:PORT, as in 127.0.0.1:7420"));
  }
  const std::string host = text.substr(0, colon);
  const bool is_v6 = host.starts_with('[') && host.ends_with(']');
  address.ip = is_v6 ? host.substr(1, host.size() - 2) : host;
  if (host == "localhost") address.ip = "127.0.0.1";
  in6_addr parsed = {};
  if (inet_pton(is_v6 ? AF_INET6 : AF_INET, address.ip.c_str(), &parsed) == 1) return address;
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot listen on ", text, ": give an IP address, such as 0.0.0.0 or [::] for every one"));
}

std::string ListenAddress::WithPort(int bound) const {
  return absl::StrContains(ip, ':') ? absl::StrCat("[", ip, "]:", bound)
                                    : absl::StrCat(ip, ":", bound);
}

}  // namespace buildml::server
