// Getting rid of folders whose files may be another user's.

#ifndef AGENT_STATE_TRASH_H_
#define AGENT_STATE_TRASH_H_

#include <optional>

#include "common/base/file.h"

namespace buildml::agent {

// Deletes folders. One that cannot be deleted at once waits in the trash for the HostCleaner, which
// can take its files back from a container's user. Thread-safe.
class Trash {
 public:
  // Uses the folders "tmp" and "trash" in `state_dir`. MoveAside needs "tmp" to exist.
  explicit Trash(const Path& state_dir)
      : scratch_(state_dir / "tmp"), folder_(state_dir / "trash") {}

  // The trash folder, which is made when it is first needed.
  const Path& folder() const { return folder_; }

  // Deletes `path`, or else moves it to the trash. True if it was deleted.
  bool Discard(const Path& path) const;
  // Moves `path` to the trash, for a caller that cannot wait for it to be deleted.
  void Postpone(const Path& path) const;
  // Renames `path` into the temporary folder, which is quick enough to do under a lock, and returns
  // the new path for Discard. Nothing if it could not be moved.
  std::optional<Path> MoveAside(const Path& path) const;

 private:
  Path scratch_;
  Path folder_;
};

}  // namespace buildml::agent

#endif  // AGENT_STATE_TRASH_H_
