// What each mirror has lately been used for, which upkeep must leave alone.

#ifndef SERVER_STORAGE_GIT_MIRROR_USE_H_
#define SERVER_STORAGE_GIT_MIRROR_USE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace buildml::server {

// Thread-safe.
class MirrorUse {
 public:
  // `root` holds the mirrors.
  explicit MirrorUse(Path root) : root_(std::move(root)) {}

  // Each of these is called before the work that it notes.
  void NoteKept(const std::string& mirror, const std::vector<std::string>& ids);
  // `refspec` is what the fetch asks for beside branches and tags, if anything.
  void NoteFetched(const std::string& mirror, const std::string& refspec);

  // The names of all mirrors.
  absl::StatusOr<std::vector<std::string>> List() const;
  // The mirrors that have gained enough refs to fold since TakeInUse.
  std::vector<std::string> ListGrown() const;
  // The ids that were kept, and the refs that were fetched, so lately that they are likely to be
  // wanted again. It forgets the others.
  std::set<std::string> TakeInUse(const std::string& mirror, absl::Time now);

  // When the mirror was last used. One with no record of that counts as used now.
  absl::Time LastUse(const std::string& mirror);
  // Moves the mirror into `folder`, unless it has been used since `limit`. Returns whether it did.
  absl::StatusOr<bool> MoveIfUnused(const std::string& mirror, absl::Time limit,
                                    const Path& folder);

 private:
  struct Recent {
    int64_t calls = 0;
    // The number of the last call that kept each id.
    std::map<std::string, int64_t> ids;
    // When each ref was last fetched.
    std::map<std::string, absl::Time> refs;
    // The entries that are new since TakeInUse.
    size_t added = 0;
  };

  Path MarkOf(const std::string& mirror) const { return root_ / mirror / "buildml-used"; }
  void Touch(const std::string& mirror) const;
  absl::Time ReadMark(const std::string& mirror) const;

  const Path root_;
  // Also held while a mark is written, so that a mirror is not moved as it comes into use.
  mutable absl::Mutex mutex_;
  std::map<std::string, Recent> recent_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_MIRROR_USE_H_
