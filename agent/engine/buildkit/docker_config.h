// Running Docker's programs with a job's logins in place of the agent's own.

#ifndef AGENT_ENGINE_BUILDKIT_DOCKER_CONFIG_H_
#define AGENT_ENGINE_BUILDKIT_DOCKER_CONFIG_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/work.pb.h"
#include "common/base/file.h"

namespace buildml::agent {

using Logins = std::vector<v1::RegistryLogin>;

// A config.json, which Podman reads too. It holds one login for a host: the first of `logins`.
// From `own_config` it takes only the keys that say how to reach plugins and proxies.
std::string DockerConfigText(const Logins& logins, absl::string_view own_config);

// Makes the private `folder` a DOCKER_CONFIG with `logins`, which has the same plugins as the
// agent's own.
absl::Status WriteDockerConfig(const Path& folder, const Logins& logins);

// The whole environment, except DOCKER_HOST, for a program that uses `folder` as its DOCKER_CONFIG.
std::map<std::string, std::string> DockerEnvironment(const Path& folder);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_BUILDKIT_DOCKER_CONFIG_H_
