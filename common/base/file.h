// Files, with errors that name the path.

#ifndef COMMON_BASE_FILE_H_
#define COMMON_BASE_FILE_H_

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/units.h"

namespace buildml {

using Path = std::filesystem::path;

// Takes the next piece of a stream. An error stops the stream.
using ByteSink = std::function<absl::Status(absl::string_view)>;

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd() { Close(); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  void Close();

 private:
  int fd_ = -1;
};

// open(2), always with O_CLOEXEC.
absl::StatusOr<Fd> OpenFile(const Path& path, int flags, mode_t mode = 0644);
absl::Status WriteAll(int fd, absl::string_view bytes);
// Up to `most` bytes at `offset`; fewer only at the end of the file.
absl::StatusOr<std::string> ReadAt(int fd, int64_t offset, size_t most);
absl::StatusOr<int64_t> FileSize(int fd);
// Feeds the file to `sink` from `offset` to its end, a bounded piece at a time.
absl::Status StreamFile(int fd, int64_t offset, const ByteSink& sink);
absl::StatusOr<std::string> HashFile(int fd);

// The whole file. One larger than `limit` is kOutOfRange.
absl::StatusOr<std::string> ReadFile(const Path& path, Bytes limit = MiB(64));
// Replaces the file atomically and syncs it, so that after a crash it has its old content or the
// new, whole.
absl::Status WriteFileDurably(const Path& path, absl::string_view bytes, mode_t mode = 0644);
// A plain write, for files that a crash may lose.
absl::Status WriteFile(const Path& path, absl::string_view bytes, mode_t mode = 0644);

absl::Status SyncFile(int fd);
absl::Status SyncDirectory(const Path& path);
absl::Status Rename(const Path& from, const Path& to);
// mkdir -p. `mode` is for the last folder, if this call makes it.
absl::Status MakeDirectories(const Path& path, mode_t mode = 0755);
// rm -rf, read-only folders included. Follows no symlink.
absl::Status RemoveTree(const Path& path);
bool Exists(const Path& path);

// An exclusive lock that lasts while the descriptor is open. kAlreadyExists if it is held.
absl::StatusOr<Fd> LockFile(const Path& path);

// A new private folder, removed with its content on destruction.
class TempDir {
 public:
  // Makes a folder under `parent`, or under the system's folder for temporary files.
  static absl::StatusOr<TempDir> Create(const Path& parent = {});
  TempDir(TempDir&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  TempDir& operator=(TempDir&& other) noexcept;
  ~TempDir();

  const Path& path() const { return path_; }

 private:
  explicit TempDir(Path path) : path_(std::move(path)) {}
  Path path_;
};

}  // namespace buildml

#endif  // COMMON_BASE_FILE_H_
