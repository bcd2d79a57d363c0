#include "agent/engine/buildkit/builder_daemon.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/os/files.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The first Docker version with the containerd image store, without which BuildKit exports no image
// or cache.
constexpr int kOldestDocker = 24;
constexpr char kStepsGateway[] = "203.0.113.1/24";

// The folders of PATH, each followed by the "sbin" beside it, and then the system's.
std::vector<Path> ProgramFolders() {
  std::vector<Path> folders;
  const std::string path = EnvironmentVariable("PATH") + ":/usr/local/bin:/usr/bin";
  for (const absl::string_view name : absl::StrSplit(path, ':', absl::SkipEmpty())) {
    const Path folder = Path(std::string(name)).lexically_normal();
    if (folder.is_absolute())
      folders.insert(folders.end(), {folder, folder.parent_path() / "sbin"});
  }
  return folders;
}

}  // namespace

absl::StatusOr<HostDaemon> HostDaemon::Parse(absl::string_view info) {
  using Json = nlohmann::json;
  try {
    const Json all = Json::parse(info.begin(), info.end());
    const std::string version = all.at("ServerVersion");
    if (int major = 0;
        absl::SimpleAtoi(version.substr(0, version.find('.')), &major) && major < kOldestDocker) {
      return absl::UnavailableError(absl::StrCat("bake jobs need Docker ", kOldestDocker,
                                                 " or newer, and this is ", Printable(version)));
    }
    HostDaemon host = {.data_folder = all.at("DockerRootDir").get<std::string>()};
    const Json& registries = all.at("RegistryConfig");
    for (const Json& range : registries.value("InsecureRegistryCIDRs", Json())) {
      host.insecure_registries.insert(range.get<std::string>());
    }
    for (const Json& index : registries.value("IndexConfigs", Json())) {
      if (!index.at("Secure")) host.insecure_registries.insert(index.at("Name").get<std::string>());
    }
    for (const Json& mirror : registries.value("Mirrors", Json())) host.mirrors.push_back(mirror);
    struct Proxy {
      const char* setting;
      const char* member;
      const char* variable;
    };
    for (const Proxy& proxy : {Proxy{"http-proxy", "HttpProxy", "HTTP_PROXY"},
                               Proxy{"https-proxy", "HttpsProxy", "HTTPS_PROXY"},
                               Proxy{"no-proxy", "NoProxy", "NO_PROXY"}}) {
      std::string value = all.value(proxy.member, "");
      // "docker info" hides a proxy's password, so such a URL is taken from the environment
      // instead.
      if (absl::StrContains(value, '@')) value = EnvironmentVariable(proxy.variable);
      if (!value.empty()) host.proxies[proxy.setting] = value;
    }
    return host;
  } catch (const Json::exception& error) {
    return absl::UnavailableError("Docker did not describe itself: " + Printable(error.what()));
  }
}

std::string BuilderSettingsText(const HostDaemon& host, unsigned group) {
  using Json = nlohmann::json;
  const Json settings = {
      {"hosts", Json::array({absl::StrCat("unix://", kBuilderMount, "/", kBuilderSocket)})},
      {"group", std::to_string(group)},
      {"log-level", "warn"},
      {"features", {{"containerd-snapshotter", true}}},
      {"exec-opts", Json::array({"native.cgroupdriver=cgroupfs"})},
      // Docker's own firewall rules are off, because InitBuilder sets the builder's.
      {"iptables", false},
      {"ip6tables", false},
      {"bip", kStepsGateway},
      {"insecure-registries", host.insecure_registries},
      {"registry-mirrors", host.mirrors},
      {"proxies", host.proxies},
      {"builder", {{"entitlements", {{"network-host", false}}}, {"gc", {{"enabled", false}}}}}};
  return settings.dump(1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<std::vector<std::string>> BuilderMountFlags() {
  const std::vector<Path> folders = ProgramFolders();
  std::vector<std::string> path;
  for (const char* program : {"dockerd", "containerd", "runc", "nft"}) {
    const auto found = std::ranges::find_if(
        folders, [program](const Path& folder) { return MayRunProgram(folder / program); });
    if (found == folders.end()) {
      return absl::UnavailableError(absl::StrCat(program, " is not installed, or not on PATH"));
    }
    std::error_code error;
    const std::string folder = std::filesystem::canonical(*found / program, error).parent_path();
    if (std::ranges::count(path, folder) == 0) path.push_back(folder);
  }
  std::vector<std::string> flags = {
      absl::StrCat("--env=PATH=", absl::StrJoin(path, ":"), ":/usr/sbin:/usr/bin:/sbin:/bin")};
  std::erase_if(path, [](const std::string& folder) { return folder.starts_with("/usr/"); });
  // Also mounts the host's files for looking up programs, libraries, host names and certificate
  // authorities.
  path.insert(path.end(), {"/etc/alternatives", "/etc/ld.so.cache", "/etc/hosts", "/etc/ssl",
                           "/etc/pki", "/etc/ca-certificates", "/etc/docker/certs.d"});
  for (const std::string& source : path) {
    if (Exists(source)) flags.push_back(absl::StrCat("--volume=", source, ":", source, ":ro"));
  }
  return flags;
}

}  // namespace buildml::agent
