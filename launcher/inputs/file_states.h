// What the files that a compile depends on hold.

#ifndef LAUNCHER_INPUTS_FILE_STATES_H_
#define LAUNCHER_INPUTS_FILE_STATES_H_

#include <sys/stat.h>

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace buildml::launcher {

bool IsRegularFile(const std::string& path);

// A text that changes whenever the file is changed or replaced. Empty if there is no such file.
std::string FileStamp(const std::string& path);

// The states of paths, as entries::PathState has them. Each file is read once. Thread-safe.
class FileStates {
 public:
  FileStates() { Restart(); }

  std::string StateOf(const std::string& path);
  // Forgets all states. Call it before the compiler first reads a file.
  void Restart();
  // A file that has been asked for and has changed since Restart, so that its state may not be what
  // the compiler read. Empty if there is none.
  std::string FindChanged() const;

 private:
  mutable absl::Mutex mutex_;
  absl::Time start_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::string> by_path_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::pair<dev_t, ino_t>, std::string> by_inode_ ABSL_GUARDED_BY(mutex_);
  // The stamp of each file when it was read.
  absl::flat_hash_map<std::string, std::string> stamps_ ABSL_GUARDED_BY(mutex_);
  // A file that had changed since Restart when it was read.
  std::string changed_early_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_INPUTS_FILE_STATES_H_
