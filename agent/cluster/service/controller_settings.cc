#include "agent/cluster/service/controller_settings.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/cluster/kube/api_client.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/rpc/connection_tls.h"

namespace buildml::agent {
namespace {

// Whether Kubernetes takes `name` as an object's.
bool IsObjectName(absl::string_view name, size_t longest) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  return name.size() <= longest && absl::AsciiStrToLower(name) == name &&
         std::ranges::all_of(parts, [](absl::string_view part) {
           return !part.empty() && IsMadeOf(part, "-") && part.front() != '-' && part.back() != '-';
         });
}

absl::Status CheckObjectName(const char* key, const std::string& name, size_t longest) {
  if (IsObjectName(name, longest)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(key, ": ", Quote(name), " is no name for Kubernetes; give 1 to ", longest,
                   " lower-case letters, digits, \"-\" or \".\", which start and end with a letter "
                   "or a digit"));
}

absl::Status SetHealthAddress(const std::string& text, ControllerSettings& settings) {
  if (text.empty()) return absl::OkStatus();
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &settings.health_port) ||
      settings.health_port < 0 || settings.health_port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat("health_listen: ", Quote(text), " is not an address such as 0.0.0.0:7422"));
  }
  const absl::string_view host(text.data(), colon);
  settings.health_host = std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  return absl::OkStatus();
}

// A job shares its Pod's loopback, so it could listen there and be sent the attempt's credential.
absl::Status CheckServerOfPods(const PodSettings& pods) {
  const char* const key = pods.pod_server.empty() ? "server" : "pod_server";
  const auto addresses =
      rpc::ServerAddress::ParseList(pods.pod_server.empty() ? pods.server : pods.pod_server);
  RETURN_IF_ERROR(Annotate(addresses.status(), key));
  for (const rpc::ServerAddress& address : *addresses) {
    if (address.tls) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(key, ": ", Quote(address.host_port),
                     " is each Pod's own; set pod_server to an address at which Pods reach the "
                     "server with TLS"));
  }
  return absl::OkStatus();
}

absl::Status Check(const ControllerSettings& settings) {
  for (const auto& [key, value] :
       {std::pair("server", settings.pods.server), {"name", settings.name}}) {
    if (!value.empty()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("give --", key, ", or `", key, "` in the settings file"));
  }
  RETURN_IF_ERROR(CheckServerOfPods(settings.pods));
  RETURN_IF_ERROR(CheckObjectName("name", settings.name, 63));
  RETURN_IF_ERROR(CheckObjectName("namespace", settings.pods.namespace_name, 63));
  if (!settings.owner.empty()) RETURN_IF_ERROR(CheckObjectName("owner", settings.owner, 253));
  if (settings.api_rate < 1) return absl::InvalidArgumentError("api_rate: must be more than 0");
  if (settings.log_format == "text" || settings.log_format == "json") return absl::OkStatus();
  return absl::InvalidArgumentError("log_format: " + Quote(settings.log_format) +
                                    " is not text or json");
}

}  // namespace

absl::StatusOr<ControllerSettings> ResolveControllerSettings(const ControllerFlags& flags) {
  ControllerSettings settings;
  std::string health_listen;
  std::string account_dir = kube::kServiceAccountFolder;
  std::string server;
  std::string name_space;
  RETURN_IF_ERROR(ConfigMap::ReadFile(flags.config, [&](ConfigMap& file) {
    file.ReadJoined("server", server);
    file.Read("name", settings.name);
    file.Read("token_file", settings.token_file);
    file.Read("namespace", name_space);
    file.Read("owner", settings.owner);
    file.Read("health_listen", health_listen);
    file.ReadPositive("api_rate", settings.api_rate);
    file.Read("service_account_dir", account_dir);
    file.Read("log_format", settings.log_format);
    ReadPodSettings(file, Path(flags.config).parent_path(), settings.pods);
  }));
  settings.pods.server = flags.server.value_or(server);
  settings.name = flags.name.value_or(settings.name);
  settings.token_file = flags.token_file.value_or(settings.token_file);
  settings.owner = flags.owner.value_or(settings.owner);
  settings.api_rate = flags.api_rate.value_or(settings.api_rate);
  settings.service_account_dir = flags.service_account_dir.value_or(account_dir);
  settings.log_format = flags.log_format.value_or(settings.log_format);
  RETURN_IF_ERROR(SetHealthAddress(flags.health_listen.value_or(health_listen), settings));
  name_space = flags.name_space.value_or(name_space);
  if (name_space.empty()) {
    const absl::StatusOr<std::string> own = ReadFile(settings.service_account_dir / "namespace");
    if (!own.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "give --namespace, since the controller cannot tell its own: ", own.status().message()));
    }
    name_space = std::string(absl::StripAsciiWhitespace(*own));
  }
  settings.pods.namespace_name = name_space;
  RETURN_IF_ERROR(Check(settings));
  return settings;
}

}  // namespace buildml::agent
