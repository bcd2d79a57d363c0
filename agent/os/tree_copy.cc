#include "agent/os/tree_copy.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/tree_walk.h"

namespace buildml::agent {
namespace {

// Holds one folder of the copy open, and moves through it in step with WalkTree.
class TreeCopier {
 public:
  TreeCopier(Path to, const Cancelled& cancelled) : to_(std::move(to)), cancelled_(cancelled) {}

  absl::Status Copy(const Path& from) {
    const auto visit = [this](int folder, const char* name) {
      const size_t depth = entered_.size();
      if (status_.ok()) status_ = CopyEntry(folder, name);
      if (!status_.ok()) return WalkStep::kStop;
      return entered_.size() > depth ? WalkStep::kEnter : WalkStep::kNext;
    };
    const auto leave = [this](int, const char* name) { status_.Update(Leave(name)); };
    errno = WalkTree(from, {visit, leave});
    RETURN_IF_ERROR(status_);
    if (errno != 0) return ErrnoError("cannot read " + from.string());
    if (!entered_.empty())
      return absl::AbortedError(from.string() + " changed while it was copied");
    return absl::OkStatus();
  }

 private:
  static absl::Status Failed(const char* name) {
    const int error = errno;
    const std::string what = "cannot copy " + Quote(name);
    errno = error;
    return ErrnoError(what);
  }

  int current() const { return entered_.empty() ? AT_FDCWD : current_.get(); }
  const char* InCopy(const char* name) const { return entered_.empty() ? to_.c_str() : name; }

  absl::Status MoveTo(const char* name) {
    Fd next(openat(current(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!next.valid()) return Failed(name);
    current_ = std::move(next);
    return absl::OkStatus();
  }

  absl::Status CopyEntry(int folder, const char* name) {
    if (cancelled_()) return absl::CancelledError("cancelled");
    struct stat info = {};
    if (fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0) return Failed(name);
    if (S_ISDIR(info.st_mode)) {
      if (mkdirat(current(), InCopy(name), S_IRWXU) != 0) return Failed(name);
      RETURN_IF_ERROR(MoveTo(InCopy(name)));
      entered_.push_back(info);
      return absl::OkStatus();
    }
    if (entered_.empty()) return absl::InvalidArgumentError(Quote(name) + " is not a folder");
    if (!S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode)) return absl::OkStatus();
    RETURN_IF_ERROR(S_ISREG(info.st_mode) ? CopyRegular(folder, name) : CopySymlink(folder, name));
    const std::array times = {info.st_atim, info.st_mtim};
    if (utimensat(current(), name, times.data(), AT_SYMLINK_NOFOLLOW) != 0) return Failed(name);
    return absl::OkStatus();
  }

  absl::Status CopyRegular(int folder, const char* name) {
    const Fd file(openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    struct stat info = {};
    if (!file.valid() || fstat(file.get(), &info) != 0) return Failed(name);
    if (!S_ISREG(info.st_mode))
      return absl::AbortedError(Quote(name) + " changed while it was copied");
    // The whole path may be longer than the system can open.
    const Path copy = absl::StrCat("/proc/self/fd/", current(), "/", name);
    RETURN_IF_ERROR(CopyFile(file.get(), copy, S_IRUSR | S_IWUSR, cancelled_));
    return SetFileMode(copy, info.st_mode & ACCESSPERMS);
  }

  absl::Status CopySymlink(int folder, const char* name) {
    std::string target(PATH_MAX, '\0');
    if (readlinkat(folder, name, target.data(), target.size() - 1) < 0 ||
        symlinkat(target.c_str(), current(), name) != 0) {
      return Failed(name);
    }
    return absl::OkStatus();
  }

  absl::Status Leave(const char* name) {
    const struct stat info = entered_.back();
    const std::array times = {info.st_atim, info.st_mtim};
    if (fchmod(current(), (info.st_mode & ACCESSPERMS) | S_IRWXU) != 0 ||
        futimens(current(), times.data()) != 0) {
      return Failed(name);
    }
    if (entered_.size() > 1) RETURN_IF_ERROR(MoveTo(".."));
    entered_.pop_back();
    return absl::OkStatus();
  }

  const Path to_;
  const Cancelled& cancelled_;
  // The originals of the folders from the top to the current one.
  std::vector<struct stat> entered_;
  Fd current_;
  absl::Status status_;
};

}  // namespace

absl::Status CopyTree(const Path& from, const Path& to, const Cancelled& cancelled) {
  return TreeCopier(to, cancelled).Copy(from);
}

}  // namespace buildml::agent
