#include "common/base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/tree_walk.h"

namespace buildml {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPieceSize = size_t{256} << 10;

absl::Status FromErrorCode(const std::error_code& error, absl::string_view verb, const Path& path) {
  if (!error) return absl::OkStatus();
  errno = error.value();
  return ErrnoError(absl::StrCat("cannot ", verb, " ", path.string()));
}

// Removes the entry `name` of `parent`, unless it is a folder with something in it, which gives
// ENOTEMPTY. Returns zero or an errno. A mount point gives EBUSY, and so is never entered.
int RemoveEntry(int parent, const char* name) {
  if (unlinkat(parent, name, 0) == 0 || errno == ENOENT || errno == ENOTDIR) return 0;
  if (errno != EISDIR) return errno;
  if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT) return 0;
  return errno == EEXIST ? ENOTEMPTY : errno;
}

// Returns zero or an errno. Of several errors, EBUSY comes first and ENOTEMPTY last.
int RemoveAll(const Path& path) {
  int failure = 0;
  const auto note = [&failure](int error) {
    if (error != 0 && (failure == 0 || failure == ENOTEMPTY || error == EBUSY)) failure = error;
  };
  const auto visit = [&note](int parent, const char* name) {
    if (const int error = RemoveEntry(parent, name); error != ENOTEMPTY) {
      note(error);
      return WalkStep::kNext;
    }
    if (faccessat(parent, name, R_OK | W_OK | X_OK, AT_EACCESS) != 0) {
      fchmodat(parent, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);
    }
    return WalkStep::kEnter;
  };
  const auto leave = [&note](int parent, const char* name) { note(RemoveEntry(parent, name)); };
  note(WalkTree(path, {visit, leave}));
  return failure;
}

}  // namespace

Fd& Fd::operator=(Fd&& other) noexcept {
  if (this != &other) {
    Close();
    fd_ = std::exchange(other.fd_, -1);
  }
  return *this;
}

void Fd::Close() {
  if (valid()) close(std::exchange(fd_, -1));
}

absl::StatusOr<Fd> OpenFile(const Path& path, int flags, mode_t mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd.valid()) return ErrnoError(absl::StrCat("cannot open ", path.string()));
  return fd;
}

absl::Status WriteAll(int fd, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return ErrnoError("cannot write");
    if (written > 0) bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadAt(int fd, int64_t offset, size_t most) {
  std::string bytes(most, '\0');
  size_t size = 0;
  while (size < most) {
    const ssize_t got = pread(fd, &bytes[size], most - size, offset + static_cast<int64_t>(size));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return ErrnoError("cannot read");
    if (got > 0) size += got;
  }
  bytes.resize(size);
  return bytes;
}

absl::StatusOr<int64_t> FileSize(int fd) {
  struct stat info = {};
  if (fstat(fd, &info) != 0) return ErrnoError("cannot read a file's size");
  return info.st_size;
}

absl::Status StreamFile(int fd, int64_t offset, const ByteSink& sink) {
  while (true) {
    ASSIGN_OR_RETURN(const std::string piece, ReadAt(fd, offset, kPieceSize));
    if (piece.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(sink(piece));
    offset += static_cast<int64_t>(piece.size());
  }
}

absl::StatusOr<std::string> HashFile(int fd) {
  Sha256 hash;
  RETURN_IF_ERROR(StreamFile(fd, 0, [&hash](absl::string_view piece) {
    hash.Update(piece);
    return absl::OkStatus();
  }));
  return hash.Finish();
}

absl::StatusOr<std::string> ReadFile(const Path& path, Bytes limit) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(path, O_RDONLY));
  std::string bytes;
  std::string piece(16384, '\0');
  while (true) {
    const ssize_t got = read(fd.get(), piece.data(), piece.size());
    if (got == 0) return bytes;
    if (got < 0 && errno != EINTR) return ErrnoError(absl::StrCat("cannot read ", path.string()));
    if (got > 0) bytes.append(piece, 0, got);
    if (std::ssize(bytes) > limit.count()) {
      return absl::OutOfRangeError(
          absl::StrCat(path.string(), " is larger than the limit of ", FormatBytes(limit)));
    }
  }
}

absl::Status WriteFileDurably(const Path& path, absl::string_view bytes, mode_t mode) {
  const Path temporary = absl::StrCat(path.string(), ".", RandomHex(4), ".tmp");
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(temporary, O_WRONLY | O_CREAT | O_EXCL, mode));
  absl::Status status = WriteAll(fd.get(), bytes);
  if (status.ok()) status = SyncFile(fd.get());
  if (status.ok()) status = Rename(temporary, path);
  if (!status.ok()) {
    unlink(temporary.c_str());
    return Annotate(status, path.string());
  }
  return SyncDirectory(path.has_parent_path() ? path.parent_path() : ".");
}

absl::Status WriteFile(const Path& path, absl::string_view bytes, mode_t mode) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
  return Annotate(WriteAll(fd.get(), bytes), path.string());
}

absl::Status SyncFile(int fd) {
  return fsync(fd) == 0 ? absl::OkStatus() : ErrnoError("cannot write to disk");
}

absl::Status SyncDirectory(const Path& path) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(path, O_RDONLY | O_DIRECTORY));
  return Annotate(SyncFile(fd.get()), path.string());
}

absl::Status Rename(const Path& from, const Path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  return FromErrorCode(error, "move a file to", to);
}

absl::Status MakeDirectories(const Path& path, mode_t mode) {
  // Makes a deep path in stretches, because libstdc++ refuses to make over 1,000 folders at once.
  constexpr size_t kStretch = 1000;
  std::error_code error;
  const std::string& text = path.native();
  for (size_t end = text.find('/', kStretch);
       end != std::string::npos && text.find_first_not_of('/', end) != std::string::npos;
       end = text.find('/', end + kStretch)) {
    fs::create_directories(text.substr(0, end), error);
  }
  if (fs::create_directories(path, error)) {
    fs::permissions(path, static_cast<fs::perms>(mode), error);
  }
  return FromErrorCode(error, "make the folder", path);
}

absl::Status RemoveTree(const Path& path) {
  const int error = RemoveAll(path);
  if (error != EBUSY) return FromErrorCode({error, std::generic_category()}, "remove", path);
  return absl::FailedPreconditionError(
      absl::StrCat("cannot remove ", path.string(), ": something is mounted in it"));
}

bool Exists(const Path& path) {
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0;
}

absl::StatusOr<Fd> LockFile(const Path& path) {
  ASSIGN_OR_RETURN(Fd fd, OpenFile(path, O_RDWR | O_CREAT, 0600));
  if (flock(fd.get(), LOCK_EX | LOCK_NB) == 0) return fd;
  if (errno != EWOULDBLOCK) return ErrnoError(absl::StrCat("cannot lock ", path.string()));
  return absl::AlreadyExistsError(absl::StrCat("another process holds ", path.string()));
}

absl::StatusOr<TempDir> TempDir::Create(const Path& parent) {
  std::error_code error;
  const Path base = parent.empty() ? fs::temp_directory_path(error) : parent;
  RETURN_IF_ERROR(FromErrorCode(error, "use", "the folder for temporary files"));
  std::string name = base / "buildml-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    return ErrnoError(absl::StrCat("cannot make a folder in ", base.string()));
  }
  return TempDir(name);
}

TempDir& TempDir::operator=(TempDir&& other) noexcept {
  path_.swap(other.path_);
  return *this;
}

TempDir::~TempDir() {
  if (!path_.empty()) RemoveTree(path_).IgnoreError();
}

}  // namespace buildml
