// The agent's copies of the server's git mirrors.

#ifndef AGENT_WORKSPACE_MIRRORS_H_
#define AGENT_WORKSPACE_MIRRORS_H_

#include <functional>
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
#include "buildml/v1/agent.pb.h"
#include "common/base/keyed_lock.h"
#include "common/git/repository.h"

namespace buildml::agent {

// Keeps bare repositories on this host, and fills them from the server as checkouts need.
// Thread-safe.
class Mirrors {
 public:
  // Writes the pack to the file at a path, and returns the sender's shallow commits.
  using Fetch = std::function<absl::StatusOr<std::vector<std::string>>(
      const v1::FetchSourceRequest&, const Path&)>;
  using Reader = std::function<absl::Status(const git::Repository&)>;

  // `scratch` is a folder for temporary files.
  Mirrors(Path root, Path scratch, Trash trash)
      : root_(std::move(root)), scratch_(std::move(scratch)), trash_(std::move(trash)) {}

  // Calls `reader` on a mirror that holds everything `checkout` names, fetching what it lacks. A
  // mirror that git fails on may be damaged, so it is dropped and fetched anew, once.
  absl::Status Use(const v1::Checkout& checkout, const Fetch& fetch, const Cancelled& cancelled,
                   const Reader& reader);

  std::vector<std::string> List() const;
  std::vector<Evictable> ListEvictable();
  void DropUnusedSince(absl::Time time);

 private:
  absl::Status UseOnce(const v1::Checkout& checkout, const Fetch& fetch, const Cancelled& cancelled,
                       const Reader& reader);
  absl::Status Complete(const git::Repository& mirror, const v1::Checkout& checkout,
                        const Fetch& fetch, const Cancelled& cancelled) const;
  // Deletes the mirror. False if it is in use, or could not be deleted.
  bool Drop(const std::string& name);

  const Path root_;
  const Path scratch_;
  const Trash trash_;
  KeyedLock fetching_;
  absl::Mutex mutex_;
  std::multiset<std::string> in_use_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_MIRRORS_H_
