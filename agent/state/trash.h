// Getting rid of folders whose files may be another user's.

#ifndef AGENT_STATE_TRASH_H_
#define AGENT_STATE_TRASH_H_

#include <mutex>

#include "common/base/file.h"

namespace buildml::agent {

// What cannot be deleted at once waits in the trash folder for the janitor, who can take it back
// from a container's user. Thread-safe.
class Trash {
 public:
  // The folders "tmp" and "trash" in `state_dir` are its to use. Evict needs the first to exist.
  explicit Trash(const Path& state_dir)
      : scratch_(state_dir / "tmp"), folder_(state_dir / "trash") {}

  // Made when it is first needed.
  const Path& folder() const { return folder_; }

  // Deletes `path`, or else moves it to the trash. True if it was deleted.
  bool Discard(const Path& path) const;
  // The same for a path that others use under `lock`, which is released as soon as the path is out
  // of their way. False too if it could not be moved, and stays.
  bool Evict(const Path& path, std::unique_lock<std::mutex> lock) const;

 private:
  Path scratch_;
  Path folder_;
};

}  // namespace buildml::agent

#endif  // AGENT_STATE_TRASH_H_
