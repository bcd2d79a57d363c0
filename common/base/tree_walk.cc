#include "common/base/tree_walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace buildml {
namespace {

Fd OpenFolderAt(int parent, const char* name) {
  return Fd(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

// Holds only the folder that it is in open, and climbs back through "..".
class TreeWalker {
 public:
  explicit TreeWalker(const TreeVisitor& visitor) : visitor_(visitor) {}

  int Walk(const Path& top) {
    Visit(top);
    while (!levels_.empty() && !stopped_) {
      std::vector<std::string>& waiting = levels_.back().waiting;
      if (waiting.empty()) {
        Leave();
        continue;
      }
      const std::string name = std::move(waiting.back());
      waiting.pop_back();
      Visit(name);
    }
    return stopped_ ? ECANCELED : error_;
  }

 private:
  // A folder between the top and the current one.
  struct Level {
    std::string name;
    dev_t device = 0;
    ino_t inode = 0;
    // The entries that may be folders, and have yet to be visited.
    std::vector<std::string> waiting;

    bool IsOpenAt(const Fd& fd) const {
      struct stat info = {};
      return fd.valid() && fstat(fd.get(), &info) == 0 && info.st_dev == device &&
             info.st_ino == inode;
    }
  };

  int current() const { return current_.valid() ? current_.get() : AT_FDCWD; }

  WalkStep Ask(const char* name) {
    const WalkStep step = visitor_.visit(current(), name);
    stopped_ = step == WalkStep::kStop;
    return step;
  }

  void Visit(const std::string& name) {
    if (Ask(name.c_str()) != WalkStep::kEnter) return;
    Fd folder = OpenFolderAt(current(), name.c_str());
    // Looking up "." takes the right to enter the folder, without which ".." would be shut and each
    // such folder would cost a Retrace.
    struct stat info = {};
    if (!folder.valid() || fstatat(folder.get(), ".", &info, 0) != 0) return Remember(errno);
    current_ = std::move(folder);
    Level& level = levels_.emplace_back(Level{name, info.st_dev, info.st_ino, {}});
    Remember(ReadFolder(current(), [&](const char* entry, bool may_be_folder) {
      if (may_be_folder) {
        level.waiting.emplace_back(entry);
      } else {
        Ask(entry);
      }
      return !stopped_;
    }));
  }

  void Leave() {
    const std::string name = std::move(levels_.back().name);
    levels_.pop_back();
    current_ = levels_.empty() ? Fd() : OpenFolderAt(current(), "..");
    if (!levels_.empty() && !levels_.back().IsOpenAt(current_) && !Retrace()) return;
    if (visitor_.leave) visitor_.leave(current(), name.c_str());
  }

  // Opens the current folder from the top, for when ".." is shut or leads elsewhere. False if a
  // folder on the way has moved, and the walk then goes on in the one above that.
  bool Retrace() {
    current_.Close();
    for (size_t depth = 0; depth < levels_.size(); ++depth) {
      Fd folder = OpenFolderAt(current(), levels_[depth].name.c_str());
      if (!folder.valid()) Remember(errno);
      if (!levels_[depth].IsOpenAt(folder)) {
        levels_.resize(depth);
        return false;
      }
      current_ = std::move(folder);
    }
    return true;
  }

  void Remember(int error) {
    if (error_ == 0 && error != ENOENT) error_ = error;
  }

  const TreeVisitor& visitor_;
  std::vector<Level> levels_;
  Fd current_;
  int error_ = 0;
  bool stopped_ = false;
};

}  // namespace

int ReadFolder(int folder, const std::function<bool(const char*, bool)>& take) {
  // Reads through a descriptor of its own, which closedir closes.
  const int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return errno;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(fdopendir(fd), closedir);
  if (listing == nullptr) {
    const int error = errno;
    close(fd);
    return error;
  }
  while (true) {
    errno = 0;
    const dirent* const entry = readdir(listing.get());
    if (entry == nullptr) return errno;
    if (const absl::string_view name = entry->d_name; name == "." || name == "..") continue;
    if (!take(entry->d_name, entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)) return 0;
  }
}

int WalkTree(const Path& top, const TreeVisitor& visitor) { return TreeWalker(visitor).Walk(top); }

}  // namespace buildml
