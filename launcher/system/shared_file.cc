#include "launcher/system/shared_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

namespace buildml::launcher {

absl::StatusOr<Fd> OpenSharedFile(const Path& path, int flags) {
  // In a sticky folder, the kernel may refuse a plain O_CREAT for another user's file.
  absl::StatusOr<Fd> made = OpenFile(path, O_RDWR | O_CREAT | O_EXCL | flags);
  if (!made.ok()) return OpenFile(path, O_RDWR | flags);
  fchmod(made->get(), 0666);
  return made;
}

FileLock::FileLock(const Fd& file) : fd_(file.get()) {
  while (flock(fd_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

FileLock::~FileLock() { flock(fd_, LOCK_UN); }

}  // namespace buildml::launcher
