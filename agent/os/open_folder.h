// Moving through a tree one folder at a time, so that no path is too long.

#ifndef AGENT_OS_OPEN_FOLDER_H_
#define AGENT_OS_OPEN_FOLDER_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/os/files.h"

namespace buildml::agent {

// A folder that this process may list and enter. Nothing here follows a symlink.
class OpenFolder {
 public:
  // The device and the inode.
  using Id = std::pair<dev_t, ino_t>;

  static absl::StatusOr<OpenFolder> Open(const Path& path);
  // Opens `path` as ReachFolderUnder reaches it.
  static absl::StatusOr<OpenFolder> OpenUnder(const Path& root, const Path& path);
  // Opens the folder `name` in this one, which may be "..".
  absl::StatusOr<OpenFolder> Enter(const std::string& name) const;

  Id id() const { return id_; }
  // The names in the folder, sorted.
  absl::StatusOr<std::vector<std::string>> List(const Cancelled& cancelled) const;
  std::optional<FileInfo> Inspect(const std::string& name) const {
    return InspectFileIn(fd_.get(), name.c_str());
  }

 private:
  OpenFolder(Fd fd, Id id) : fd_(std::move(fd)), id_(std::move(id)) {}
  static absl::StatusOr<OpenFolder> OpenIn(int parent, const char* name);

  Fd fd_;
  Id id_;
};

}  // namespace buildml::agent

#endif  // AGENT_OS_OPEN_FOLDER_H_
