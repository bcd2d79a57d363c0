#include "agent/main/settings.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "agent/host/capacity.h"
#include "agent/host/system_files.h"
#include "agent/os/account.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

absl::Status CheckEngineName(const std::string& name) {
  if (name == "podman" || name == "docker" || name == "none") return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("\"", Printable(name), "\" is not podman, docker or none"));
}

absl::Status CheckLogFormat(const std::string& name) {
  if (name == "text" || name == "json") return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("\"", Printable(name), "\" is not text or json"));
}

void ReadOpenHostPorts(ConfigMap& file, std::vector<int>& ports) {
  constexpr char kKey[] = "open_host_ports";
  std::vector<std::string> texts;
  file.Read(kKey, texts);
  for (const std::string& text : texts) {
    int& port = ports.emplace_back();
    if (!absl::SimpleAtoi(text, &port) || port < 1 || port > 65535) {
      file.Fail(kKey, Quote(text) + " is not a port from 1 to 65535");
    }
  }
}

void ReadCloudSettings(ConfigMap& file, CloudSettings& settings) {
  file.Parse("cloud_notices", [&settings](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(settings.cloud, ParseCloud(text));
    return absl::OkStatus();
  });
  file.Parse("cloud_metadata_url", [&settings](const std::string& text) {
    settings.url = std::string(absl::StripSuffix(text, "/"));
    if (settings.url.starts_with("http://")) return absl::OkStatus();
    return absl::InvalidArgumentError(Quote(text) + " is not an address such as http://HOST");
  });
}

void ReadKeys(ConfigMap& file, Settings& settings) {
  file.ReadJoined("server", settings.server);
  file.Read("token_file", settings.token_file);
  file.Read("state_dir", settings.state_dir);
  file.Read("name", settings.name);
  file.Parse("engine", [&settings](const std::string& text) {
    settings.engine = text;
    return CheckEngineName(text);
  });
  file.Parse("log_format", [&settings](const std::string& text) {
    settings.log_format = text;
    return CheckLogFormat(text);
  });
  file.Read("ephemeral", settings.ephemeral);
  file.Read("max_processes", settings.attempts.max_processes);
  file.Parse("disk_budget", [&settings](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(settings.disk_budget, ParseBytes(text));
    return absl::OkStatus();
  });
  file.Read("allow_host_jobs", settings.attempts.allow_host_jobs);
  ReadOpenHostPorts(file, settings.attempts.open_host_ports);
  file.Read("stop_grace", settings.attempts.stop_grace);
  file.ReadPositive("finally_timeout", settings.attempts.finally_timeout);
  file.ReadPositive("engine_timeout", settings.engine_timeout);
  file.ReadPositive("health_interval", settings.health_interval);
  file.Read("device_trials", settings.device_trials);
  file.ReadPositive("cache_retention", settings.cache_retention);
  file.Read("artifact_cache_size", settings.artifact_cache_size);
  file.Read("compile_cache_size", settings.compile_cache_size);
  file.Read("buildx", settings.builder.buildx);
  file.Read("builder", settings.builder.name);
  file.Read("builder_cache_size", settings.builder.cache_size);
  ReadCloudSettings(file, settings.cloud);
  ReadHostSettings(file, settings.host);
}

absl::Status ApplyHostFlags(const Flags& flags, HostSettings& host) {
  if (flags.cpus) {
    const absl::StatusOr<int64_t> millicpus = ParseMillicpus(*flags.cpus);
    RETURN_IF_ERROR(Annotate(millicpus.status(), "--cpus"));
    host.millicpus = *millicpus;
  }
  if (flags.memory) {
    const absl::StatusOr<Bytes> memory = ParseBytes(*flags.memory);
    RETURN_IF_ERROR(Annotate(memory.status(), "--memory"));
    if (*memory == Bytes(0)) return absl::InvalidArgumentError("--memory: expected more than 0");
    host.memory = *memory;
  }
  for (const std::string& label : flags.labels) {
    const size_t equals = label.find('=');
    if (equals == 0 || equals == std::string::npos || !IsUtf8(label)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--label: \"", Printable(label), "\" is not KEY=VALUE"));
    }
    host.labels[label.substr(0, equals)] = label.substr(equals + 1);
  }
  return absl::OkStatus();
}

absl::Status ApplyFlags(const Flags& flags, Settings& settings) {
  if (flags.engine) RETURN_IF_ERROR(Annotate(CheckEngineName(*flags.engine), "--engine"));
  settings.log_format = flags.log_format.value_or(settings.log_format);
  RETURN_IF_ERROR(Annotate(CheckLogFormat(settings.log_format), "--log-format"));
  settings.ephemeral = flags.ephemeral.value_or(settings.ephemeral);
  settings.server = flags.server.value_or(settings.server);
  settings.token_file = flags.token_file.value_or(settings.token_file);
  settings.state_dir = flags.state_dir.value_or(settings.state_dir);
  settings.name = flags.name.value_or(settings.name);
  settings.engine = flags.engine.value_or(settings.engine);
  settings.attempts.allow_host_jobs =
      flags.allow_host_jobs.value_or(settings.attempts.allow_host_jobs);
  return ApplyHostFlags(flags, settings.host);
}

absl::Status Check(const Settings& settings) {
  if (settings.state_dir.empty()) {
    return absl::InvalidArgumentError(
        "--state-dir is required; `buildagent-ml join` writes a settings file that has it");
  }
  if (IsPlainName(settings.name)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", Printable(settings.name), "\" cannot name an agent; give --name 1 to 63 letters, ",
      "digits, \".\", \"_\" or \"-\""));
}

}  // namespace

absl::StatusOr<Settings> ResolveSettings(const Flags& flags, const std::string& default_state_dir) {
  Settings settings = {.state_dir = default_state_dir, .name = HostName()};
  settings.attempts.max_processes = static_cast<int>(ShareOfProcesses());
  if (flags.config) {
    RETURN_IF_ERROR(
        ConfigMap::ReadFile(*flags.config, [&](ConfigMap& file) { ReadKeys(file, settings); }));
  }
  RETURN_IF_ERROR(ApplyFlags(flags, settings));
  RETURN_IF_ERROR(Check(settings));
  settings.names_engine = !settings.engine.empty();
  if (settings.engine.empty()) settings.engine = FindInstalledEngine();
  if (settings.engine == "none") settings.engine.clear();
  settings.attempts.system_root = settings.host.system_root;
  settings.attempts.tool_timeout = settings.host.tool_timeout;
  settings.attempts.boot_id =
      SystemText(settings.host.system_root / "proc/sys/kernel/random/boot_id");
  // Running jobs are stopped only at half the free disk at which the host stops taking new ones, so
  // that they can finish.
  settings.attempts.last_free_disk = Bytes(settings.host.min_free_disk.count() / 2);
  settings.attempts.spare_disk = settings.host.min_free_disk + settings.host.min_free_disk;
  settings.builder.min_free_disk = settings.host.min_free_disk;
  settings.builder.timeout = settings.engine_timeout;
  // Makes the path of buildx absolute. A build runs in its workspace, where a relative path would
  // name one of the job's own files.
  if (std::string& buildx = settings.builder.buildx; buildx.find('/') != std::string::npos) {
    std::error_code error;
    buildx = std::filesystem::absolute(buildx, error);
  }
  return settings;
}

std::vector<std::string> KeysNeedingRestart(const Settings& running, const Settings& wanted) {
  const std::initializer_list<std::pair<const char*, bool>> same = {
      {"server", running.server == wanted.server},
      {"state_dir", running.state_dir == wanted.state_dir},
      {"name", running.name == wanted.name},
      {"ephemeral", running.ephemeral == wanted.ephemeral},
      {"log_format", running.log_format == wanted.log_format},
      {"engine", running.engine == wanted.engine},
      {"engine_timeout", running.engine_timeout == wanted.engine_timeout},
      {"health_interval", running.health_interval == wanted.health_interval},
      {"device_trials", running.device_trials == wanted.device_trials},
      {"artifact_cache_size", running.artifact_cache_size == wanted.artifact_cache_size},
      {"compile_cache_size", running.compile_cache_size == wanted.compile_cache_size},
      {"cloud_notices", running.cloud.cloud == wanted.cloud.cloud},
      {"cloud_metadata_url", running.cloud.url == wanted.cloud.url},
      {"buildx", running.builder.buildx == wanted.builder.buildx},
      {"builder", running.builder.name == wanted.builder.name},
      {"builder_cache_size", running.builder.cache_size == wanted.builder.cache_size}};
  std::vector<std::string> keys;
  for (const auto& [key, is_same] : same) {
    if (!is_same) keys.emplace_back(key);
  }
  return keys;
}

}  // namespace buildml::agent
