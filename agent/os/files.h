// File operations for folders that jobs write to, where any path may be a symlink or a special
// file.

#ifndef AGENT_OS_FILES_H_
#define AGENT_OS_FILES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/os/interrupt.h"
#include "common/base/file.h"

namespace buildml::agent {

struct FileInfo {
  enum class Kind : uint8_t { kRegular, kFolder, kSymlink, kSpecial };

  Kind kind = Kind::kSpecial;
  Bytes size;
  absl::Time modified;
  // Whether the file's owner may run it.
  bool executable = false;
  // Whether the file has exactly one hard link.
  bool has_one_name = false;
};

// Describes `path` itself, not what a symlink leads to. Nothing if it cannot be looked at.
std::optional<FileInfo> InspectFile(const Path& path);
// As InspectFile, for the entry `name` of the open `folder`.
std::optional<FileInfo> InspectFileIn(int folder, const char* name);

// Whether this process's user may read and write `path`.
bool MayReadAndWrite(const Path& path);
// Whether this process's user may list, enter and write to the folder `path`.
bool MayUseFolder(const Path& path);
// Whether this process's user may run the program at `path`.
bool MayRunProgram(const Path& path);
// The program `name` on PATH. Empty if there is none.
Path FindProgram(const std::string& name);

// Whether `path` is a folder, and not a symlink to one, that only this process's user may use.
bool IsPrivateFolder(const Path& path);

// Lets other users read the files that this process makes from now on, but not write them.
void MakeNewFilesWorldReadable();

// Opens `path` for reading. A symlink or a special file is kInvalidArgument.
absl::StatusOr<Fd> OpenRegularFile(const Path& path);

// The next two are for a tree that a running process may change. `path` lies at or under `root`,
// which is trusted, and no symlink below that is followed.
//
// Opens the folder `path`, only for use with the *at system calls.
absl::StatusOr<Fd> ReachFolderUnder(const Path& root, const Path& path);
// Does the work of OpenRegularFile.
absl::StatusOr<Fd> OpenRegularFileUnder(const Path& root, const Path& path);
// Opens a file of the agent's own, following symlinks.
absl::StatusOr<Fd> OpenToRead(const Path& path);
// Opens a file of the agent's own for writing. It is made if it is missing, and emptied otherwise.
absl::StatusOr<Fd> OpenToOverwrite(const Path& path);

// Whether some process holds the lock that LockFile takes on `path`.
bool IsLocked(const Path& path);

// Does the work of MakeDirectories, with one system call when the parent is there.
absl::Status MakeFolder(const Path& path, mode_t mode = 0755);

// Makes the folders of `relative` under `root`. A path that leaves `root`, or that meets a symlink
// or a file on its way, is kInvalidArgument.
absl::Status MakeFolderInside(const Path& root, const std::string& relative);

// The names in a folder, sorted.
absl::StatusOr<std::vector<std::string>> ListFolder(const Path& folder);

// Copies the file open at `from` to the new file `to`, sharing blocks where the file system can.
absl::Status CopyFile(int from, const Path& to, mode_t mode, const Cancelled& cancelled);

// Does the work of StreamFile on the whole file, and ends with kCancelled once `cancelled`.
absl::Status ScanFile(int fd, const Cancelled& cancelled, const ByteSink& sink);

// Whether this process's user owns everything under `folder`. False once `cancelled`.
bool OwnsTree(const Path& folder, const Cancelled& cancelled);

// The room that the files under `folder` take, as far as this process may look. A file with several
// names counts once.
Bytes DiskUse(const Path& folder);
// As DiskUse. Nothing once `cancelled`, which is asked every few hundred files if it is set.
std::optional<Bytes> CountDiskUse(const Path& folder, const Cancelled& cancelled);
// The space that an ordinary user may still write on the file system of `path`. Nothing if that
// cannot be measured.
std::optional<Bytes> RoomBeside(const Path& path);

// LastUse reads a file's modification time, which serves as its time of last use, and MarkUsed sets
// it to now. A missing file's is the distant past.
absl::Time LastUse(const Path& path);
void MarkUsed(const Path& path);

// Deletes a file or a symlink. False if it is missing or cannot be deleted.
bool RemoveFile(const Path& path);
// Sets a file's permissions, whatever the umask is.
absl::Status SetFileMode(const Path& path, mode_t mode);
// Sets a file's size. Growing makes a hole, which even a full disk has room for.
absl::Status ResizeFile(const Path& path, int64_t size);
absl::Status MakeSymlink(const Path& target, const Path& link);
// False if the link cannot be made, as between two file systems.
bool MakeHardLink(const Path& target, const Path& name);

}  // namespace buildml::agent

#endif  // AGENT_OS_FILES_H_
