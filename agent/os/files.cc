#include "agent/os/files.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/paths.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/tree_walk.h"

namespace buildml::agent {

namespace fs = std::filesystem;

namespace {

// Calls `visit` with the facts of `top` and of each entry under it. Returns what WalkTree does.
int WalkWithFacts(const Path& top, const Cancelled& cancelled,
                  const std::function<WalkStep(const struct stat&)>& visit) {
  constexpr int kEntriesPerCheck = 256;
  int64_t entries = 0;
  const auto inspect = [&](int folder, const char* name) {
    if (++entries % kEntriesPerCheck == 0 && cancelled && cancelled()) return WalkStep::kStop;
    struct stat info = {};
    if (fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0) return WalkStep::kNext;
    return visit(info);
  };
  return WalkTree(top, {.visit = inspect});
}

// `path` is for messages.
absl::StatusOr<Fd> OpenRegularFileIn(int folder, const char* name, const Path& path) {
  constexpr char kNotRegular[] = "it is not a regular file";
  // Checks the type before opening, because merely opening a device can have effects.
  struct stat info = {};
  if (fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(kNotRegular);
  }
  Fd file(TEMP_FAILURE_RETRY(openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)));
  if (!file.valid() || fstat(file.get(), &info) != 0) {
    return ErrnoError("cannot open " + path.string());
  }
  if (!S_ISREG(info.st_mode)) return absl::InvalidArgumentError(kNotRegular);
  return file;
}

}  // namespace

std::optional<FileInfo> InspectFile(const Path& path) {
  return InspectFileIn(AT_FDCWD, path.c_str());
}

std::optional<FileInfo> InspectFileIn(int folder, const char* name) {
  struct stat info = {};
  if (fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
  FileInfo file = {.size = Bytes(info.st_size),
                   .modified = absl::TimeFromTimespec(info.st_mtim),
                   .executable = (info.st_mode & S_IXUSR) != 0,
                   .has_one_name = info.st_nlink == 1};
  if (S_ISREG(info.st_mode)) file.kind = FileInfo::Kind::kRegular;
  if (S_ISDIR(info.st_mode)) file.kind = FileInfo::Kind::kFolder;
  if (S_ISLNK(info.st_mode)) file.kind = FileInfo::Kind::kSymlink;
  return file;
}

bool MayReadAndWrite(const Path& path) { return access(path.c_str(), R_OK | W_OK) == 0; }

bool MayUseFolder(const Path& path) { return access(path.c_str(), R_OK | W_OK | X_OK) == 0; }

bool MayRunProgram(const Path& path) { return access(path.c_str(), X_OK) == 0; }

Path FindProgram(const std::string& name) {
  const std::string path = EnvironmentVariable("PATH");
  for (const absl::string_view folder : absl::StrSplit(path, ':', absl::SkipEmpty())) {
    if (Path file = Path(std::string(folder)) / name; MayRunProgram(file)) return file;
  }
  return {};
}

bool IsPrivateFolder(const Path& path) {
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == geteuid() &&
         (info.st_mode & 077) == 0;
}

void MakeNewFilesWorldReadable() { umask(022); }

absl::StatusOr<Fd> OpenRegularFile(const Path& path) {
  return OpenRegularFileIn(AT_FDCWD, path.c_str(), path);
}

absl::StatusOr<Fd> ReachFolderUnder(const Path& root, const Path& path) {
  ASSIGN_OR_RETURN(Fd folder, OpenFile(root, O_PATH | O_DIRECTORY));
  for (const Path& part : path.lexically_relative(root)) {
    if (part == "..") return absl::InvalidArgumentError("it lies outside " + root.string());
    Fd next(openat(folder.get(), part.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!next.valid()) return ErrnoError("cannot open " + path.string());
    folder = std::move(next);
  }
  return folder;
}

absl::StatusOr<Fd> OpenRegularFileUnder(const Path& root, const Path& path) {
  ASSIGN_OR_RETURN(const Fd folder, ReachFolderUnder(root, path.parent_path()));
  return OpenRegularFileIn(folder.get(), path.filename().c_str(), path);
}

absl::StatusOr<Fd> OpenToRead(const Path& path) { return OpenFile(path, O_RDONLY); }

absl::StatusOr<Fd> OpenToOverwrite(const Path& path) {
  return OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC);
}

bool IsLocked(const Path& path) {
  const absl::StatusOr<Fd> file = OpenToRead(path);
  if (!file.ok()) return false;
  if (flock(file->get(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  // Closing the file would not be enough: a process that another thread is starting has a copy of
  // the descriptor, and would hold the lock.
  flock(file->get(), LOCK_UN);
  return false;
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
  return ScanFile(from, cancelled, [&](absl::string_view piece) {
    return Annotate(WriteAll(copy.get(), piece), to.string());
  });
}

absl::Status ScanFile(int fd, const Cancelled& cancelled, const ByteSink& sink) {
  return StreamFile(fd, 0, [&](absl::string_view piece) {
    return cancelled() ? absl::CancelledError("cancelled") : sink(piece);
  });
}

bool OwnsTree(const Path& folder, const Cancelled& cancelled) {
  const auto visit = [user = geteuid()](const struct stat& info) {
    if (info.st_uid != user) return WalkStep::kStop;
    return S_ISDIR(info.st_mode) ? WalkStep::kEnter : WalkStep::kNext;
  };
  return Exists(folder) && WalkWithFacts(folder, cancelled, visit) == 0;
}

Bytes DiskUse(const Path& folder) { return CountDiskUse(folder, {}).value_or(Bytes()); }

std::optional<Bytes> CountDiskUse(const Path& folder, const Cancelled& cancelled) {
  Bytes used;
  std::set<ino_t> linked;
  std::optional<dev_t> device;
  const auto visit = [&](const struct stat& info) {
    if (!device) device = info.st_dev;
    const bool is_folder = S_ISDIR(info.st_mode);
    if (is_folder || info.st_nlink == 1 || linked.insert(info.st_ino).second) {
      used += Bytes(info.st_blocks * S_BLKSIZE);
    }
    return is_folder && info.st_dev == *device ? WalkStep::kEnter : WalkStep::kNext;
  };
  if (WalkWithFacts(folder, cancelled, visit) == ECANCELED) return std::nullopt;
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

bool RemoveFile(const Path& path) { return unlink(path.c_str()) == 0; }

absl::Status SetFileMode(const Path& path, mode_t mode) {
  return chmod(path.c_str(), mode) == 0 ? absl::OkStatus() : ErrnoError(path.string());
}

absl::Status ResizeFile(const Path& path, int64_t size) {
  return truncate(path.c_str(), size) == 0 ? absl::OkStatus() : ErrnoError(path.string());
}

absl::Status MakeSymlink(const Path& target, const Path& link) {
  if (symlink(target.c_str(), link.c_str()) == 0) return absl::OkStatus();
  return ErrnoError("cannot make " + link.string());
}

bool MakeHardLink(const Path& target, const Path& name) {
  return link(target.c_str(), name.c_str()) == 0;
}

}  // namespace buildml::agent
