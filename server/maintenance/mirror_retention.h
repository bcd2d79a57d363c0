// Deciding which git mirrors, and what in them, the remaining runs need.

#ifndef SERVER_MAINTENANCE_MIRROR_RETENTION_H_
#define SERVER_MAINTENANCE_MIRROR_RETENTION_H_

#include <functional>
#include <set>
#include <string>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// The mirrors and git objects that must stay although they have not been used for long. A run that
// is younger than the limit needs no entry, since its own start was a use.
struct NeededSource {
  // Adds the mirrors of the registered repositories.
  absl::Status AddRepositories(Readers& readers);
  // Adds all that a retry of the run could ask for.
  absl::Status AddRun(Readers& readers, RunId id);

  std::set<std::string> mirrors;
  std::set<std::string> ids;
};

// Folds the refs of each mirror that has many. This loses nothing.
absl::Status FoldMirrors(Mirrors& mirrors, const std::vector<std::string>& names, absl::Time now,
                         const std::function<bool()>& cancelled);

// Deletes the mirrors, and the objects in the others, that have not been used since `limit` and
// that no run needs. Returns the number of mirrors. One that fails holds up no other.
absl::StatusOr<int64_t> PruneMirrors(Readers& readers, Mirrors& mirrors, absl::Time limit,
                                     absl::Time now, const std::function<bool()>& cancelled);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_MIRROR_RETENTION_H_
