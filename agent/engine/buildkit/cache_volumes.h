// The Docker volumes in which builders keep their layers and cache mounts, and the agent's records
// of them. A volume serves one repository, one level of trust, and one job at a time.

#ifndef AGENT_ENGINE_BUILDKIT_CACHE_VOLUMES_H_
#define AGENT_ENGINE_BUILDKIT_CACHE_VOLUMES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "agent/engine/buildkit/builder_plan.pb.h"
#include "common/base/file.h"

namespace buildml::agent {

struct CacheVolume {
  std::string name;
  // The volume's size when it was last measured.
  Bytes size;
  absl::Time last_use;
};

// The start of the names of a job's cache volumes. Jobs that may share a build cache get the same
// one: a repository's protected runs, its other branches and tags, and otherwise only the runs of
// one scope. `owner` tells agents apart.
std::string VolumePrefix(const std::string& owner, const std::string& repository,
                         const std::string& scope);

// The same for helpers, which never share a volume with jobs. BuildKit's cache keys leave secrets
// out, so a job would take a layer that a helper built without them as its own.
std::string HelperVolumePrefix(const std::string& owner, const std::string& repository,
                               const std::string& scope);

// The name to try after `tried` others were busy. The volume that `job` last used comes first.
std::string VolumeToTry(const records::CacheVolumes& volumes, const std::string& job, int tried);

// Records that `job` has just used the volume `name`. Without `size`, the recorded size stays.
absl::Status RecordVolumeUse(const records::CacheVolumes& volumes, const std::string& name,
                             const std::string& job, std::optional<Bytes> size);

// The volumes recorded in the folder `records`, in the order in which to give them up: helpers'
// before jobs', and then the least recently used first.
std::vector<CacheVolume> RecordedVolumes(const Path& records);

// The total that "buildx du" prints.
std::optional<Bytes> ParseCacheSize(absl::string_view usage);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_BUILDKIT_CACHE_VOLUMES_H_
