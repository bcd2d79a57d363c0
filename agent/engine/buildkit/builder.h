// The agent's side of its builders: the programs that they need, and the caches that they leave.

#ifndef AGENT_ENGINE_BUILDKIT_BUILDER_H_
#define AGENT_ENGINE_BUILDKIT_BUILDER_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "agent/engine/buildkit/builder_daemon.h"
#include "agent/engine/buildkit/builder_plan.pb.h"
#include "agent/engine/buildkit/buildx.h"
#include "agent/os/interrupt.h"
#include "buildml/v1/agent.pb.h"
#include "buildml/v1/host.pb.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

struct BuilderSettings {
  // The buildx program. Empty: "docker buildx", or else docker-buildx.
  std::string buildx;
  // The `builder` setting, which names a builder for jobs to share. Check fails if it is set,
  // because each job gets its own.
  std::string name;
  // The budget of all cache volumes together.
  Bytes cache_size = GiB(100);
  Bytes min_free_disk;
  // The time limit of each Docker call that should be quick.
  absl::Duration timeout = absl::Seconds(30);
};

// Finds buildx, plans the builder container of each bake job, and prunes the builders' cache
// volumes. Thread-safe.
class Builder {
 public:
  // `root` is the folder for the builders' records and settings.
  Builder(BuilderSettings settings, Path root);

  const BuilderSettings& settings() const { return settings_; }

  // Whether bake jobs can run now, and if not, why.
  absl::Status Check(const Cancelled& cancelled);

  absl::StatusOr<Buildx> FindBuildx(const Cancelled& cancelled);
  // Gives the buildx that reads the Docker config folder `config` the same client id in every job.
  // BuildKit keeps the last build context under that id, and then asks only for what differs.
  absl::Status WriteClientId(const Path& config) const;
  // The plan of a job's builder, without its network.
  absl::StatusOr<records::BuilderPlan> Plan(const v1::Assignment& assignment,
                                            const Cancelled& cancelled);
  absl::StatusOr<HostDaemon> DescribeHost(const Cancelled& cancelled) const;
  // Folders on the file systems that a build fills.
  std::vector<Path> Disks() const;

  // The jobs whose layers a cache volume is likely to have.
  std::vector<v1::HostCache> Caches() const;
  void Remember(const v1::HostCache& cache);
  // Removes the volumes last used before `time`, and forgets the jobs last run before it.
  void ForgetUnusedSince(absl::Time time, const Cancelled& cancelled);
  // Removes this agent's idle volumes, helpers' first and then the least recently used, until they
  // are within the budget and Docker's disk has twice `min_free_disk` free.
  absl::Status Prune(const Cancelled& cancelled);

 private:
  std::string VolumeLabel() const;
  // False if a builder is using it, or Docker fails.
  bool RemoveVolume(const std::string& name, const Cancelled& cancelled) const;
  // Forgets the jobs last run before `time`, and those whose volumes are gone.
  void ForgetJobs(absl::Time time);

  const BuilderSettings settings_;
  const Path root_;

  // Held, before `mutex_`, during a search for buildx, which rewrites the settings that it reads.
  absl::Mutex finding_mutex_;
  mutable absl::Mutex mutex_;

  std::optional<Buildx> buildx_ ABSL_GUARDED_BY(mutex_);
  // Known once buildx has been found.
  Path docker_root_ ABSL_GUARDED_BY(mutex_);
  // The jobs that have warmed a cache volume, by the file that records each.
  std::map<Path, v1::HostCache> caches_ ABSL_GUARDED_BY(mutex_);
};

// The first of `folders` whose file system has less than `least` free.
std::optional<Path> FindLowDisk(const std::vector<Path>& folders, Bytes least);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_BUILDKIT_BUILDER_H_
