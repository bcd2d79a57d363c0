// A builder is a second Docker daemon, in a container of the host's. It runs the host's own
// programs, so no image has to be fetched, and it is upgraded together with the host's Docker.

#ifndef AGENT_ENGINE_BUILDKIT_BUILDER_DAEMON_H_
#define AGENT_ENGINE_BUILDKIT_BUILDER_DAEMON_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/file.h"

namespace buildml::agent {

// Where a builder sees the folder that it shares with the supervisor, and the files in that.
inline constexpr char kBuilderMount[] = "/buildml";
inline constexpr char kBuilderPlanFile[] = "plan";
inline constexpr char kBuilderSettingsFile[] = "daemon.json";
inline constexpr char kBuilderSocket[] = "docker.sock";
// Where the builder of a job with `compile` sees the attempt's compile folder.
inline constexpr char kBuilderCompileMount[] = "/buildml-compile";

// The subnet of build steps, inside the builder. This range is reserved for documentation, so it
// clashes with no real host.
inline constexpr char kStepsSubnet[] = "203.0.113.0/24";

// The settings that a builder copies from the host's Docker daemon.
struct HostDaemon {
  // Reads the output of "docker info --format {{json .}}". A version that cannot be a builder is an
  // error.
  static absl::StatusOr<HostDaemon> Parse(absl::string_view info);

  Path data_folder;
  std::set<std::string> insecure_registries;
  std::vector<std::string> mirrors;
  // Proxy settings, by their names in daemon.json, such as "http-proxy".
  std::map<std::string, std::string> proxies;
};

// The daemon.json of a builder whose socket is open to the group `group`.
std::string BuilderSettingsText(const HostDaemon& host, unsigned group);

// Flags for "docker run" that let the host's dockerd start in an empty image, given the mounts of
// /usr and the like. A program that the host lacks is an error.
absl::StatusOr<std::vector<std::string>> BuilderMountFlags();

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_BUILDKIT_BUILDER_DAEMON_H_
