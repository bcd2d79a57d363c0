// The folders that a pipeline's `caches` keeps on this host.

#ifndef AGENT_WORKSPACE_NAMED_CACHES_H_
#define AGENT_WORKSPACE_NAMED_CACHES_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "agent/os/interrupt.h"
#include "agent/state/trash.h"
#include "agent/workspace/budget.h"
#include "buildml/v1/host.pb.h"
#include "common/base/condition_variable.h"

namespace buildml::agent {

// Lends cache folders to jobs. A cache has as many copies as jobs have needed at once. Which are in
// use is kept only in memory, so the attempts that an agent adopts say so again with MarkInUse.
// Thread-safe.
class NamedCaches {
 public:
  enum class Origin : uint8_t { kKept, kProtectedScope, kEmpty };
  struct Copy {
    Path folder;
    Origin origin;
  };

  // Lists the caches that are in the folder `root` already. `scratch` is a folder on the same file
  // system.
  NamedCaches(Path root, Path scratch, Trash trash);

  // Takes the free copy that was used last. If none is free, makes one, from a free copy of the
  // protected scope's cache if there is one.
  absl::StatusOr<Copy> Acquire(const v1::HostCache& cache, const Cancelled& cancelled);
  void MarkInUse(const Path& folder);
  void Release(const Path& folder);

  std::vector<v1::HostCache> List() const;
  std::vector<Evictable> ListEvictable();
  void DropUnusedSince(absl::Time time);

 private:
  absl::StatusOr<Path> NewCopy(const v1::HostCache& cache) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Path> NewestFreeCopy(const v1::HostCache& cache) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Deletes one copy of a cache. False if it is in use, or could not be deleted.
  bool Drop(const Path& copy);
  absl::Status Seed(const Path& from, const Path& to, const Cancelled& cancelled) const;

  const Path root_;
  const Path scratch_;
  const Trash trash_;

  mutable absl::Mutex mutex_;
  ConditionVariable seeded_;
  // The caches, by the name of each one's folder.
  std::map<std::string, v1::HostCache> caches_ ABSL_GUARDED_BY(mutex_);
  std::set<Path> in_use_ ABSL_GUARDED_BY(mutex_);
  // Copies that new ones are being made from.
  std::multiset<Path> being_read_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_NAMED_CACHES_H_
