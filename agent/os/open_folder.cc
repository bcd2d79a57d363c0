#include "agent/os/open_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "common/base/status.h"
#include "common/base/tree_walk.h"

namespace buildml::agent {

absl::StatusOr<OpenFolder> OpenFolder::Open(const Path& path) {
  return OpenIn(AT_FDCWD, path.c_str());
}

absl::StatusOr<OpenFolder> OpenFolder::OpenUnder(const Path& root, const Path& path) {
  ASSIGN_OR_RETURN(const Fd folder, ReachFolderUnder(root, path));
  return OpenIn(folder.get(), ".");
}

absl::StatusOr<OpenFolder> OpenFolder::Enter(const std::string& name) const {
  return OpenIn(fd_.get(), name.c_str());
}

absl::StatusOr<OpenFolder> OpenFolder::OpenIn(int parent, const char* name) {
  Fd fd(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  // Looking up "." takes the right to enter the folder, which opening it does not.
  struct stat info = {};
  if (!fd.valid() || fstatat(fd.get(), ".", &info, 0) != 0) {
    return ErrnoError("cannot open a folder");
  }
  return OpenFolder(std::move(fd), {info.st_dev, info.st_ino});
}

absl::StatusOr<std::vector<std::string>> OpenFolder::List(const Cancelled& cancelled) const {
  std::vector<std::string> names;
  const int error = ReadFolder(fd_.get(), [&](const char* name, bool /*may_be_folder*/) {
    names.emplace_back(name);
    return !cancelled();
  });
  if (cancelled()) return absl::CancelledError("cancelled");
  if (error != 0) {
    errno = error;
    return ErrnoError("cannot list a folder");
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace buildml::agent
