#include "server/storage/git/mirror_use.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/git/kept_history.h"

namespace buildml::server {
namespace {

// An id is in use while one of this many latest calls has kept it. So the tags that each working
// tree brings keep their refs, and a burst of commits does not.
constexpr int64_t kCallsInUse = 64;
constexpr size_t kMostIdsInUse = 16384;
// A ref is read soon after its fetch, which may have had to wait.
constexpr absl::Duration kRefInUseTime = absl::Hours(1);

}  // namespace

void MirrorUse::Touch(const std::string& mirror) const {
  // A failure leaves a mark that is too old, or none. The disk is then full, or the mirror gone.
  if (utimensat(AT_FDCWD, MarkOf(mirror).c_str(), nullptr, 0) == 0) return;
  WriteFile(MarkOf(mirror), "").IgnoreError();
}

absl::Time MirrorUse::ReadMark(const std::string& mirror) const {
  struct stat info = {};
  if (stat(MarkOf(mirror).c_str(), &info) == 0) return absl::TimeFromTimespec(info.st_mtim);
  Touch(mirror);
  return absl::Now();
}

void MirrorUse::NoteKept(const std::string& mirror, const std::vector<std::string>& ids) {
  const absl::MutexLock lock(&mutex_);
  Touch(mirror);
  Recent& recent = recent_[mirror];
  ++recent.calls;
  for (const std::string& id : ids) {
    if (const auto known = recent.ids.find(id); known != recent.ids.end()) {
      known->second = recent.calls;
    } else if (git::IsObjectId(id)) {
      ++recent.added;
      if (recent.ids.size() < kMostIdsInUse) recent.ids[id] = recent.calls;
    }
  }
}

void MirrorUse::NoteFetched(const std::string& mirror, const std::string& refspec) {
  const absl::MutexLock lock(&mutex_);
  Touch(mirror);
  const size_t colon = refspec.find(':');
  if (colon == std::string::npos) return;
  Recent& recent = recent_[mirror];
  if (recent.refs.insert_or_assign(refspec.substr(colon + 1), absl::Now()).second) ++recent.added;
}

absl::StatusOr<std::vector<std::string>> MirrorUse::List() const {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(root_, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (IsHex(name, name.size())) names.push_back(std::move(name));
  }
  if (!error) return names;
  return absl::InternalError("cannot list " + root_.string() + ": " + error.message());
}

std::vector<std::string> MirrorUse::ListGrown() const {
  const absl::MutexLock lock(&mutex_);
  std::vector<std::string> names;
  for (const auto& [mirror, recent] : recent_) {
    if (recent.added >= git::kRefsWorthFolding) names.push_back(mirror);
  }
  return names;
}

std::set<std::string> MirrorUse::TakeInUse(const std::string& mirror, absl::Time now) {
  const absl::MutexLock lock(&mutex_);
  std::set<std::string> in_use;
  const auto found = recent_.find(mirror);
  if (found == recent_.end()) return in_use;
  Recent& recent = found->second;
  recent.added = 0;
  std::erase_if(recent.ids,
                [&](const auto& id) { return id.second <= recent.calls - kCallsInUse; });
  std::erase_if(recent.refs, [&](const auto& ref) { return ref.second < now - kRefInUseTime; });
  for (const auto& [id, call] : recent.ids) in_use.insert(id);
  for (const auto& [ref, time] : recent.refs) in_use.insert(ref);
  return in_use;
}

absl::Time MirrorUse::LastUse(const std::string& mirror) {
  const absl::MutexLock lock(&mutex_);
  return ReadMark(mirror);
}

absl::StatusOr<bool> MirrorUse::MoveIfUnused(const std::string& mirror, absl::Time limit,
                                             const Path& folder) {
  const absl::MutexLock lock(&mutex_);
  if (ReadMark(mirror) >= limit) return false;
  RETURN_IF_ERROR(Rename(root_ / mirror, folder / mirror));
  recent_.erase(mirror);
  return true;
}

}  // namespace buildml::server
