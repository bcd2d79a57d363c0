// Files that all the launchers of a job use, whichever users they run as.

#ifndef LAUNCHER_SYSTEM_SHARED_FILE_H_
#define LAUNCHER_SYSTEM_SHARED_FILE_H_

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml::launcher {

// Opens the file for reading and writing, and makes it if need be. `flags` are added to open's.
absl::StatusOr<Fd> OpenSharedFile(const Path& path, int flags = 0);

// Holds an exclusive lock on an open file, after waiting for it. The kernel lets go of the lock of
// a process that dies.
class FileLock {
 public:
  explicit FileLock(const Fd& file);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  const int fd_;
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_SYSTEM_SHARED_FILE_H_
