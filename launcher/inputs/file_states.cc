#include "launcher/inputs/file_states.h"

#include <fcntl.h>

#include <ctime>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/file.h"

namespace buildml::launcher {
namespace {

std::string StampOf(const struct stat& info) {
  return absl::StrCat(info.st_dev, " ", info.st_ino, " ", info.st_size, " ", info.st_ctim.tv_sec,
                      ".", info.st_ctim.tv_nsec, " ", info.st_mtim.tv_sec, ".",
                      info.st_mtim.tv_nsec);
}

std::string ContentState(const std::string& path, Bytes size) {
  const absl::StatusOr<Fd> file = OpenFile(path, O_RDONLY);
  if (!file.ok()) return "unreadable";
  if (size > MiB(1)) return HashFile(file->get()).value_or("unreadable");
  // A call reads thousands of small headers, for which HashFile's buffer would be most of the cost.
  const absl::StatusOr<std::string> bytes = ReadAt(file->get(), 0, size.count());
  return bytes.ok() ? Sha256Hex(*bytes) : "unreadable";
}

}  // namespace

bool IsRegularFile(const std::string& path) {
  struct stat info = {};
  return stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode);
}

std::string FileStamp(const std::string& path) {
  struct stat info = {};
  return stat(path.c_str(), &info) == 0 ? StampOf(info) : "";
}

std::string FileStates::StateOf(const std::string& path) {
  const absl::MutexLock lock(&mutex_);
  const auto [known, is_new] = by_path_.try_emplace(path);
  struct stat info = {};
  if (!is_new || stat(path.c_str(), &info) != 0) return known->second;
  if (!S_ISREG(info.st_mode)) return known->second = "not a file";
  if (absl::TimeFromTimespec(info.st_ctim) > start_) changed_early_ = path;
  stamps_[path] = StampOf(info);
  std::string& state = by_inode_[{info.st_dev, info.st_ino}];
  if (state.empty()) state = ContentState(path, Bytes(info.st_size));
  return known->second = state;
}

void FileStates::Restart() {
  const absl::MutexLock lock(&mutex_);
  timespec now = {};
  clock_gettime(CLOCK_REALTIME, &now);
  start_ = absl::TimeFromTimespec(now);
  by_path_.clear();
  by_inode_.clear();
  stamps_.clear();
  changed_early_.clear();
}

std::string FileStates::FindChanged() const {
  const absl::MutexLock lock(&mutex_);
  for (const auto& [path, stamp] : stamps_) {
    if (FileStamp(path) != stamp) return path;
  }
  return changed_early_;
}

}  // namespace buildml::launcher
