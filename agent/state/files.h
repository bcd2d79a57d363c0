// File operations for folders that jobs write to, where nothing is what its name suggests.

#ifndef AGENT_STATE_FILES_H_
#define AGENT_STATE_FILES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/state/interrupt.h"
#include "common/base/file.h"

namespace buildml::agent {

// Opens `path` for reading. A symlink or a special file is kInvalidArgument.
absl::StatusOr<Fd> OpenRegularFile(const Path& path);

// As MakeDirectories, with one system call when the parent is there.
absl::Status MakeFolder(const Path& path, mode_t mode = 0755);

// Makes the folders of `relative` under `root`. A path that leaves `root`, or that meets a symlink
// or a file on its way, is kInvalidArgument.
absl::Status MakeFolderInside(const Path& root, const std::string& relative);

// The names in a folder, sorted.
absl::StatusOr<std::vector<std::string>> ListFolder(const Path& folder);

// Copies the file open at `from` to the new file `to`, sharing blocks where the file system can.
absl::Status CopyFile(int from, const Path& to, mode_t mode, const Cancelled& cancelled);

// Whether this process's user owns everything under `folder`.
bool OwnsTree(const Path& folder);

// The room that the files under `folder` take, as far as this process may look. A file with several
// names counts once.
Bytes DiskUse(const Path& folder);
// What an ordinary user may still write beside `path`. Nothing if that cannot be measured.
std::optional<Bytes> RoomBeside(const Path& path);

// A file's modification time serves as its time of last use. The distant past if it is missing.
absl::Time LastUse(const Path& path);
void MarkUsed(const Path& path);

// Makes a named pipe, in place of any that is there.
absl::Status MakeFifo(const Path& path, mode_t mode);
// Opens both ends of a named pipe. Neither reading nor writing blocks.
absl::StatusOr<Fd> OpenFifo(const Path& path);

// Two connected sockets that keep messages apart.
struct SocketPair {
  static absl::StatusOr<SocketPair> Create();
  Fd ours;
  Fd theirs;
};

// What a descriptor that does not block has ready, up to 64 KiB.
std::string ReadReady(int fd);

}  // namespace buildml::agent

#endif  // AGENT_STATE_FILES_H_
