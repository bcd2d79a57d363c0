// The settings of a cluster's controller.

#ifndef AGENT_CLUSTER_SERVICE_CONTROLLER_SETTINGS_H_
#define AGENT_CLUSTER_SERVICE_CONTROLLER_SETTINGS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "agent/cluster/manifest/pod_settings.h"

namespace buildml::agent {

// Each but `config` overrides the key of its name in the settings file.
struct ControllerFlags {
  std::string config;
  std::optional<std::string> server;
  std::optional<std::string> name;
  std::optional<std::string> token_file;
  std::optional<std::string> name_space;
  std::optional<std::string> owner;
  std::optional<std::string> health_listen;
  std::optional<int> api_rate;
  std::optional<std::string> service_account_dir;
  std::optional<std::string> log_format;
};

struct ControllerSettings {
  std::string name;
  std::string token_file;
  // The name of the ConfigMap that owns the Pods. Empty: nothing does.
  std::string owner;
  // An IP address and a port for probes and metrics. Empty: they are not served.
  std::string health_host;
  int health_port = 0;
  // Calls to the API server in a second. A Pod takes two, and Kubernetes' scheduler binds 50 Pods a
  // second by default.
  int api_rate = 100;
  Path service_account_dir;
  std::string log_format = "text";
  // Has the server's address and the namespace too.
  PodSettings pods;
};

absl::StatusOr<ControllerSettings> ResolveControllerSettings(const ControllerFlags& flags);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_SERVICE_CONTROLLER_SETTINGS_H_
