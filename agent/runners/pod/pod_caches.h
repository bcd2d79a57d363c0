// The named caches that a Pod's job has mounted.

#ifndef AGENT_RUNNERS_POD_POD_CACHES_H_
#define AGENT_RUNNERS_POD_POD_CACHES_H_

#include <thread>
#include <vector>

#include "agent/workspace/volume_caches.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

// The pool's volume of caches, as far as one Pod uses it.
struct CacheVolume {
  Path root;
  // The number of the job's copy of each cache, in the order of their names. Empty if the pool has
  // no such volume.
  std::vector<int> copies;
  absl::Duration retention = absl::InfiniteDuration();
};

// Finds the agent's side of each cache. Without the pool's volume, a cache is a folder under
// `shared` that starts empty and ends with the Pod. Not thread-safe.
class PodCaches {
 public:
  PodCaches(Path shared, CacheVolume volume)
      : shared_(std::move(shared)), volume_(std::move(volume)), copies_(volume_.root) {}

  // Takes the copy of `cache`, one of those of `spec`, for as long as this object lives.
  absl::StatusOr<NamedCaches::Copy> Acquire(const v1::JobSpec& spec, const v1::HostCache& cache,
                                            const Cancelled& cancelled);
  // Starts to tidy the pool's volume, if the Pod has it, and returns at once. Call it once the job
  // has its copies.
  void StartSweep();

 private:
  const Path shared_;
  const CacheVolume volume_;
  VolumeCaches copies_;
  std::jthread sweeper_;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_POD_POD_CACHES_H_
