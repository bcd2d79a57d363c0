#include "agent/workspace/named_caches.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "agent/state/attempt_folder.h"
#include "common/api/cache_folder.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/subprocess.h"

namespace buildml::agent {
namespace {

// A cache's folder holds this record and its copies, which are folders named by number.
constexpr char kIdentityFile[] = "identity";

std::vector<Path> CopiesIn(const Path& folder) {
  std::vector<Path> copies;
  for (const std::string& name : ListFolder(folder).value_or(std::vector<std::string>())) {
    if (std::all_of(name.begin(), name.end(), absl::ascii_isdigit)) copies.push_back(folder / name);
  }
  return copies;
}

}  // namespace

NamedCaches::NamedCaches(Path root, Path scratch, Trash trash)
    : root_(std::move(root)), scratch_(std::move(scratch)), trash_(std::move(trash)) {
  for (const std::string& name : ListFolder(root_).value_or(std::vector<std::string>())) {
    const auto cache = ReadRecord<v1::HostCache>(root_ / name / kIdentityFile);
    if (cache.ok()) caches_[name] = *cache;
  }
}

absl::StatusOr<NamedCaches::Copy> NamedCaches::Acquire(const v1::HostCache& cache,
                                                       const Cancelled& cancelled) {
  const absl::MutexLock lock(&mutex_);
  if (const std::optional<Path> kept = NewestFreeCopy(cache)) {
    // Marks the copy in use before waiting, so that no new Seed starts to read it while the current
    // ones finish.
    in_use_.insert(*kept);
    while (being_read_.contains(*kept) && !cancelled()) {
      seeded_.WaitWithTimeout(&mutex_, absl::Milliseconds(100));
    }
    if (!being_read_.contains(*kept)) return Copy{*kept, Origin::kKept};
    in_use_.erase(*kept);
    return absl::CancelledError("cancelled");
  }
  ASSIGN_OR_RETURN(const Path folder, NewCopy(cache));
  v1::HostCache trusted = cache;
  trusted.set_scope(kProtectedScope);
  const std::optional<Path> seed = NewestFreeCopy(trusted);
  if (!seed) return Copy{folder, Origin::kEmpty};

  const auto reading = being_read_.insert(*seed);
  mutex_.Unlock();
  absl::Status seeded = Seed(*seed, folder, cancelled);
  mutex_.Lock();
  being_read_.erase(reading);
  seeded_.SignalAll();
  if (seeded.ok()) return Copy{folder, Origin::kProtectedScope};
  if (!absl::IsCancelled(seeded)) {
    LogWarning("the cache ", cache.name(), " starts empty: ", seeded.message());
    return Copy{folder, Origin::kEmpty};
  }
  // Left in place, the empty copy would keep the scope's next job from starting warm.
  RemoveTree(folder).IgnoreError();
  in_use_.erase(folder);
  return seeded;
}

absl::StatusOr<Path> NamedCaches::NewCopy(const v1::HostCache& cache) {
  const std::string name = CacheFolderName(cache);
  if (!caches_.contains(name) || !Exists(root_ / name)) {
    RETURN_IF_ERROR(MakeDirectories(root_ / name, 0700));
    RETURN_IF_ERROR(
        WriteFileDurably(root_ / name / kIdentityFile, cache.SerializeAsString(), 0600));
    caches_[name] = cache;
  }
  for (int number = 0;; ++number) {
    Path folder = root_ / name / absl::StrCat(number);
    if (Exists(folder) || in_use_.contains(folder)) continue;
    RETURN_IF_ERROR(MakeDirectories(folder));
    in_use_.insert(folder);
    return folder;
  }
}

std::optional<Path> NamedCaches::NewestFreeCopy(const v1::HostCache& cache) const {
  std::optional<Path> newest;
  for (const Path& copy : CopiesIn(root_ / CacheFolderName(cache))) {
    if (!in_use_.contains(copy) && (!newest || LastUse(copy) > LastUse(*newest))) newest = copy;
  }
  return newest;
}

absl::Status NamedCaches::Seed(const Path& from, const Path& to, const Cancelled& cancelled) const {
  ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create(scratch_));
  const Path copy = scratch.path() / "copy";
  const absl::Status copied =
      RunChecked({.argv = {"cp", "--archive", "--reflink=auto", from, copy}},
                 {.timeout = absl::Hours(1), .cancelled = cancelled})
          .status();
  if (absl::IsCancelled(copied) && Exists(copy)) trash_.Postpone(copy);
  RETURN_IF_ERROR(copied);
  return Rename(copy, to);
}

void NamedCaches::MarkInUse(const Path& folder) {
  const absl::MutexLock lock(&mutex_);
  in_use_.insert(folder);
}

void NamedCaches::Release(const Path& folder) {
  const absl::MutexLock lock(&mutex_);
  MarkUsed(folder);
  in_use_.erase(folder);
}

std::vector<v1::HostCache> NamedCaches::List() const {
  const absl::MutexLock lock(&mutex_);
  std::vector<v1::HostCache> caches;
  caches.reserve(caches_.size());
  for (const auto& [name, cache] : caches_) caches.push_back(cache);
  return caches;
}

std::vector<Evictable> NamedCaches::ListEvictable() {
  const absl::MutexLock lock(&mutex_);
  std::vector<Evictable> evictable;
  for (const auto& [name, cache] : caches_) {
    for (const Path& copy : CopiesIn(root_ / name)) {
      evictable.push_back({copy, LastUse(copy), in_use_.contains(copy),
                           std::bind_front(DiskUse, copy),
                           std::bind_front(&NamedCaches::Drop, this, copy)});
    }
  }
  return evictable;
}

void NamedCaches::DropUnusedSince(absl::Time time) {
  for (const Evictable& copy : ListEvictable()) {
    if (copy.last_use < time) copy.drop();
  }
  // Also forgets caches whose folders were deleted by hand.
  const absl::MutexLock lock(&mutex_);
  std::erase_if(caches_, [this](const auto& entry) { return !Exists(root_ / entry.first); });
}

bool NamedCaches::Drop(const Path& copy) {
  absl::ReleasableMutexLock copy_lock(&mutex_);
  if (in_use_.contains(copy) || being_read_.contains(copy)) return false;
  const std::optional<Path> moved = trash_.MoveAside(copy);
  copy_lock.Release();
  const bool deleted = moved && trash_.Discard(*moved);
  const absl::MutexLock lock(&mutex_);
  const Path folder = copy.parent_path();
  if (CopiesIn(folder).empty() && RemoveTree(folder).ok()) caches_.erase(folder.filename());
  return deleted;
}

}  // namespace buildml::agent
