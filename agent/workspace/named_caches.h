// The folders that a pipeline's `caches` keeps on this host.

#ifndef AGENT_WORKSPACE_NAMED_CACHES_H_
#define AGENT_WORKSPACE_NAMED_CACHES_H_

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/state/interrupt.h"
#include "agent/state/trash.h"
#include "agent/workspace/budget.h"
#include "buildml/v1/host.pb.h"

namespace buildml::agent {

// A cache has as many copies as jobs have needed at once. Holds are kept in memory; the attempts
// that an agent adopts state theirs again with Hold. Thread-safe.
class NamedCaches {
 public:
  enum class Origin : uint8_t { kKept, kProtectedScope, kEmpty };
  struct Copy {
    Path folder;
    Origin origin;
  };

  // Takes stock of the folder `root`. `scratch` is a folder on the same file system.
  NamedCaches(Path root, Path scratch, Trash trash);

  // Holds the free copy that was used last. Failing that it makes one, from a free copy of the
  // protected scope's cache if there is one.
  absl::StatusOr<Copy> Acquire(const v1::HostCache& cache, const Cancelled& cancelled);
  void Hold(const Path& folder);
  void Release(const Path& folder);

  std::vector<v1::HostCache> List() const;
  std::vector<Kept> Stock();
  void DropUnusedSince(absl::Time time);

 private:
  // These two need the lock.
  absl::StatusOr<Path> NewCopy(const v1::HostCache& cache);
  std::optional<Path> NewestFreeCopy(const v1::HostCache& cache) const;

  // False if it is in use, or could not be deleted.
  bool Drop(const Path& copy);
  absl::Status Seed(const Path& from, const Path& to, const Cancelled& cancelled) const;

  const Path root_;
  const Path scratch_;
  const Trash trash_;

  mutable std::mutex mutex_;
  std::condition_variable seeded_;
  // By the name of each cache's folder.
  std::map<std::string, v1::HostCache> caches_;
  std::set<Path> held_;
  // Copies that new ones are being made from.
  std::multiset<Path> being_read_;
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_NAMED_CACHES_H_
