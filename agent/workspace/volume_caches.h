// The named caches that a cluster's Pods keep in a volume.

#ifndef AGENT_WORKSPACE_VOLUME_CACHES_H_
#define AGENT_WORKSPACE_VOLUME_CACHES_H_

#include <functional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/os/interrupt.h"
#include "agent/workspace/named_caches.h"
#include "buildml/v1/host.pb.h"
#include "common/base/file.h"

namespace buildml::agent {

// One Pod's view of the volume, which holds each copy of a cache as CacheFolderName/NUMBER. The
// controller has chosen the Pod's copies, and its job has them mounted already. The agents of all
// Pods keep out of each other's way by locking the file NUMBER.lock beside a copy.
class VolumeCaches {
 public:
  // `patience` is how long Acquire waits for a copy that another Pod's job still has.
  explicit VolumeCaches(Path root, absl::Duration patience = absl::Minutes(2),
                        std::function<bool(const Path&)> is_nearly_full = IsNearlyFull)
      : root_(std::move(root)), patience_(patience), is_nearly_full_(std::move(is_nearly_full)) {}

  // Locks the copy for as long as this object lives. An empty one is first filled from a free copy
  // of the protected scope's cache. kUnavailable: the volume does not work, or the copy stays
  // taken.
  absl::StatusOr<NamedCaches::Copy> Acquire(const v1::HostCache& cache, int number,
                                            const Cancelled& cancelled);

  // Deletes the free copies that no job has taken for `retention`, and then the least recently
  // taken while the volume is nearly full. It does nothing if some Pod has swept in the last 10
  // minutes. It may run beside Acquire.
  void Sweep(absl::Duration retention, const Cancelled& cancelled) const;

 private:
  static bool IsNearlyFull(const Path& root);
  // False if the protected scope has no free copy with something in it.
  absl::StatusOr<bool> Seed(v1::HostCache cache, const Path& copy,
                            const Cancelled& cancelled) const;

  const Path root_;
  const absl::Duration patience_;
  const std::function<bool(const Path&)> is_nearly_full_;
  std::vector<Fd> locks_;
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_VOLUME_CACHES_H_
