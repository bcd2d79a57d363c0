#include "agent/state/files.h"

#include <fcntl.h>
#include <fts.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {

namespace fs = std::filesystem;

absl::StatusOr<Fd> OpenRegularFile(const Path& path) {
  // Looked at first, because merely opening a device can have effects.
  struct stat info = {};
  if (lstat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError("it is not a regular file");
  }
  return OpenFile(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
}

absl::Status MakeFolder(const Path& path, mode_t mode) {
  return mkdir(path.c_str(), mode) == 0 ? absl::OkStatus() : MakeDirectories(path, mode);
}

absl::Status MakeFolderInside(const Path& root, const std::string& relative) {
  ASSIGN_OR_RETURN(const std::string clean, CleanRelativePath(relative));
  Path walked;
  for (const absl::string_view part : absl::StrSplit(clean, '/', absl::SkipEmpty())) {
    walked /= std::string(part);
    const Path folder = root / walked;
    if (mkdir(folder.c_str(), 0755) == 0) continue;
    const std::string name = absl::StrCat("\"", Printable(walked.string()), "\"");
    if (errno == ENAMETOOLONG) return absl::InvalidArgumentError(name + " is too long a name");
    if (errno != EEXIST) return ErrnoError(absl::StrCat("cannot make ", folder.string()));
    std::error_code error;
    const fs::file_status found = fs::symlink_status(folder, error);
    if (fs::is_directory(found)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is a ", fs::is_symlink(found) ? "symlink" : "file", ", not a folder"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ListFolder(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) {
    errno = error.value();
    return ErrnoError(absl::StrCat("cannot list ", folder.string()));
  }
  std::sort(names.begin(), names.end());
  return names;
}

absl::Status CopyFile(int from, const Path& to, mode_t mode, const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const Fd copy, OpenFile(to, O_WRONLY | O_CREAT | O_EXCL, mode));
  if (ioctl(copy.get(), FICLONE, from) == 0) return absl::OkStatus();
  return StreamFile(from, 0, [&](absl::string_view piece) {
    if (cancelled()) return absl::CancelledError("cancelled");
    return Annotate(WriteAll(copy.get(), piece), to.string());
  });
}

bool OwnsTree(const Path& folder) {
  const auto owns = [user = geteuid()](const Path& path) {
    struct stat info = {};
    return lstat(path.c_str(), &info) == 0 && info.st_uid == user;
  };
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!owns(entry->path())) return false;
  }
  return !error && owns(folder);
}

Bytes DiskUse(const Path& folder) {
  // Unlike the standard library's walk, this one goes on past files that vanish under it.
  std::string root = folder;
  std::array<char*, 2> roots = {root.data(), nullptr};
  const std::unique_ptr<FTS, int (*)(FTS*)> walk(
      fts_open(roots.data(), FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, nullptr), fts_close);
  Bytes used;
  std::set<ino_t> linked;
  while (const FTSENT* entry = walk ? fts_read(walk.get()) : nullptr) {
    const int kind = entry->fts_info;
    if (kind != FTS_F && kind != FTS_D && kind != FTS_SL) continue;
    const struct stat& info = *entry->fts_statp;
    if (kind == FTS_F && info.st_nlink > 1 && !linked.insert(info.st_ino).second) continue;
    used += Bytes(info.st_blocks * S_BLKSIZE);
  }
  return used;
}

std::optional<Bytes> RoomBeside(const Path& path) {
  std::error_code error;
  const fs::space_info space = fs::space(path, error);
  if (error) return std::nullopt;
  return Bytes(static_cast<int64_t>(space.available));
}

absl::Time LastUse(const Path& path) {
  struct stat info = {};
  if (lstat(path.c_str(), &info) != 0) return absl::InfinitePast();
  return absl::TimeFromTimespec(info.st_mtim);
}

void MarkUsed(const Path& path) { utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW); }

absl::Status MakeFifo(const Path& path, mode_t mode) {
  unlink(path.c_str());
  if (mkfifo(path.c_str(), mode) == 0 && chmod(path.c_str(), mode) == 0) return absl::OkStatus();
  return ErrnoError(absl::StrCat("cannot make ", path.string()));
}

absl::StatusOr<Fd> OpenFifo(const Path& path) { return OpenFile(path, O_RDWR | O_NONBLOCK); }

absl::StatusOr<SocketPair> SocketPair::Create() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return ErrnoError("cannot make a socket");
  }
  return SocketPair{Fd(ends[0]), Fd(ends[1])};
}

std::string ReadReady(int fd) {
  std::array<char, size_t{64} << 10> buffer;
  const ssize_t got = read(fd, buffer.data(), buffer.size());
  return got > 0 ? std::string(buffer.data(), got) : std::string();
}

}  // namespace buildml::agent
