// The host's BuildKit, through buildx.

#ifndef AGENT_BAKE_BUILDER_H_
#define AGENT_BAKE_BUILDER_H_

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/bake/docker_config.h"
#include "agent/state/interrupt.h"
#include "buildml/v1/host.pb.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

struct BuilderSettings {
  // The program. Empty: "docker buildx", or else docker-buildx.
  std::string buildx;
  // Empty: the one inside Docker's daemon.
  std::string name;
  Bytes cache_size = GiB(100);
  Bytes min_free_disk;
  // For each call that should be quick.
  absl::Duration timeout = absl::Seconds(30);
};

// Thread-safe.
class Builder {
 public:
  // It keeps its files in `root`.
  Builder(BuilderSettings settings, Path root);

  const BuilderSettings& settings() const { return settings_; }

  // Whether bake jobs can run now, and if not, why.
  absl::Status Check(const Cancelled& cancelled);

  // Makes the folder `config` with `logins`, and returns "buildx bake" with that as its only
  // settings. It may use files under `allowed`.
  absl::StatusOr<Command> BakeCommand(const Path& config, const Logins& logins, const Path& allowed,
                                      const Cancelled& cancelled);
  // Whether "buildx bake" is new enough to have the flag.
  absl::StatusOr<bool> HasFlag(const std::string& flag, const Cancelled& cancelled);
  // Folders on the file systems that a build fills.
  std::vector<Path> Disks() const;

  // The jobs whose layers the builder is likely to have.
  std::vector<v1::HostCache> Caches() const;
  void Remember(const v1::HostCache& cache);
  // Forgets the jobs last run before `time`, and all of them if the builder's cache is empty.
  void ForgetUnusedSince(absl::Time time, const Cancelled& cancelled);
  // Brings the builder's cache within its budget, and empties it if the disk is still low.
  absl::Status Prune(const Cancelled& cancelled);

 private:
  struct Tool {
    std::vector<std::string> argv;
    // Of "bake".
    std::string help;
    Path docker_root;
  };

  absl::StatusOr<Tool> FindTool(const Cancelled& cancelled);
  Command MakeCommand(const Tool& tool, const Path& config) const;
  absl::StatusOr<std::string> Call(const Tool& tool, const std::vector<std::string>& args,
                                   absl::Duration timeout, const Cancelled& cancelled) const;
  absl::StatusOr<std::string> Call(const std::vector<std::string>& args, absl::Duration timeout,
                                   const Cancelled& cancelled);

  const BuilderSettings settings_;
  const Path root_;

  // Held, before `mutex_`, during a search for the tool, which rewrites the settings that buildx
  // reads.
  std::mutex finding_mutex_;
  mutable std::mutex mutex_;
  // Written under both locks.
  std::optional<Tool> tool_;
  // By the file that records each.
  std::map<Path, v1::HostCache> caches_;
};

// The first of `folders` whose file system has less than `least` free.
std::optional<Path> FindLowDisk(const std::vector<Path>& folders, Bytes least);

// Whether the builder that "buildx inspect" describes can export images and caches.
absl::Status CheckBuilderDescription(absl::string_view description);

}  // namespace buildml::agent

#endif  // AGENT_BAKE_BUILDER_H_
