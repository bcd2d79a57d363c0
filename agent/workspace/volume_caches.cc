#include "agent/workspace/volume_caches.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/os/files.h"
#include "agent/os/tree_copy.h"
#include "common/api/cache_folder.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kSweepInterval = absl::Minutes(10);
// The least time for which a copy keeps its folder after it was emptied.
constexpr absl::Duration kForgetAfter = absl::Hours(24);
// The file at the top whose time is that of the last sweep, and which a sweep locks.
constexpr char kSweptFile[] = "buildml-swept";
constexpr char kSweptTrash[] = "buildml-trash";

Path LockOfCopy(const Path& copy) { return copy.string() + ".lock"; }
// The folder, out of the job's sight, in which a copy's files are gathered.
Path StagingOfCopy(const Path& copy) { return copy.string() + ".staging"; }

std::vector<std::string> NamesOrNone(const Path& folder) {
  return ListFolder(folder).value_or(std::vector<std::string>());
}

// kAlreadyExists if the lock is held. `mode` is LOCK_EX or LOCK_SH.
absl::StatusOr<Fd> TryLockInVolume(const Path& path, int mode) {
  ASSIGN_OR_RETURN(Fd file, OpenFile(path, O_RDWR | O_CREAT));
  const bool is_locked = flock(file.get(), mode | LOCK_NB) == 0;
  if (!is_locked && errno != EWOULDBLOCK) return ErrnoError("cannot lock " + path.string());
  // A sweep may have deleted the file since it was opened.
  struct stat info = {};
  if (is_locked && fstat(file.get(), &info) == 0 && info.st_nlink > 0) return file;
  return absl::AlreadyExistsError("another Pod holds " + path.string());
}

struct VolumeCopy {
  absl::Time last_use;
  Path folder;
};

// The copies in one cache's folder.
std::vector<VolumeCopy> VolumeCopiesIn(const Path& folder) {
  std::vector<VolumeCopy> copies;
  for (const std::string& name : NamesOrNone(folder)) {
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    const Path copy = folder / name;
    // A copy has no lock file until its Pod's agent has started.
    copies.push_back({LastUse(Exists(LockOfCopy(copy)) ? LockOfCopy(copy) : copy), copy});
  }
  return copies;
}

// A copy is a mount of its job's, so its entries move and never the folder itself. Renaming follows
// no symlink that the job has put there.
absl::Status MoveEntries(const Path& from, const Path& to) {
  for (const std::string& name : NamesOrNone(from)) RETURN_IF_ERROR(Rename(from / name, to / name));
  return absl::OkStatus();
}

absl::StatusOr<Fd> WaitForCopy(const Path& copy, absl::Duration patience,
                               const Cancelled& cancelled) {
  absl::Time give_up = SteadyNow() + patience;
  while (!cancelled()) {
    RETURN_IF_ERROR(MakeDirectories(copy));
    absl::StatusOr<Fd> lock = TryLockInVolume(LockOfCopy(copy), LOCK_EX);
    if (!absl::IsAlreadyExists(lock.status())) return lock;
    // Those who only read the copy will finish, however long that takes.
    if (TryLockInVolume(LockOfCopy(copy), LOCK_SH).ok()) give_up = SteadyNow() + patience;
    if (SteadyNow() > give_up) return absl::UnavailableError("another Pod still has its copy");
    absl::SleepFor(absl::Milliseconds(100));
  }
  return absl::CancelledError("cancelled");
}

// Moves a copy's files to `trash`, unless it is in use. Its folder goes too only if `forget`, since
// a Pod that is starting may have mounted that and not yet locked it.
absl::Status DropVolumeCopy(const VolumeCopy& copy, bool forget, const Path& trash) {
  const Path lock_file = LockOfCopy(copy.folder);
  const bool had_lock_file = Exists(lock_file);
  const absl::StatusOr<Fd> lock = TryLockInVolume(lock_file, LOCK_EX);
  if (absl::IsAlreadyExists(lock.status())) return absl::OkStatus();
  RETURN_IF_ERROR(lock.status());
  if (had_lock_file && LastUse(lock_file) > copy.last_use) return absl::OkStatus();
  RETURN_IF_ERROR(RemoveTree(StagingOfCopy(copy.folder)));
  if (forget) {
    RETURN_IF_ERROR(Rename(copy.folder, trash));
    RemoveFile(lock_file);
    std::error_code unless_empty;
    std::filesystem::remove(copy.folder.parent_path(), unless_empty);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(MakeDirectories(trash));
  for (const std::string& name : NamesOrNone(copy.folder)) {
    // Only root may move a read-only folder.
    if (Rename(copy.folder / name, trash / name).ok()) continue;
    RETURN_IF_ERROR(RemoveTree(copy.folder / name));
  }
  return absl::OkStatus();
}

}  // namespace

bool VolumeCaches::IsNearlyFull(const Path& root) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(root, error);
  // A kubelet evicts Pods when its disk has less than a tenth left.
  return !error && space.available < std::min<uintmax_t>(space.capacity / 20 * 3, GiB(200).count());
}

absl::StatusOr<NamedCaches::Copy> VolumeCaches::Acquire(const v1::HostCache& cache, int number,
                                                        const Cancelled& cancelled) {
  const Path copy = root_ / CacheFolderName(cache) / absl::StrCat(number);
  absl::StatusOr<Fd> lock = WaitForCopy(copy, patience_, cancelled);
  if (absl::IsCancelled(lock.status())) return lock.status();
  if (!lock.ok())
    return absl::UnavailableError(Annotate(lock.status(), "the cache volume").message());
  locks_.push_back(*std::move(lock));
  MarkUsed(LockOfCopy(copy));
  if (!NamesOrNone(copy).empty()) return NamedCaches::Copy{copy, NamedCaches::Origin::kKept};

  const absl::StatusOr<bool> seeded = Seed(cache, copy, cancelled);
  if (absl::IsCancelled(seeded.status())) return seeded.status();
  if (!seeded.ok())
    LogWarning("the cache ", cache.name(), " starts empty: ", seeded.status().message());
  RemoveTree(StagingOfCopy(copy)).IgnoreError();
  return NamedCaches::Copy{copy, seeded.value_or(false) ? NamedCaches::Origin::kProtectedScope
                                                        : NamedCaches::Origin::kEmpty};
}

absl::StatusOr<bool> VolumeCaches::Seed(v1::HostCache cache, const Path& copy,
                                        const Cancelled& cancelled) const {
  cache.set_scope(kProtectedScope);
  std::vector<VolumeCopy> sources = VolumeCopiesIn(root_ / CacheFolderName(cache));
  std::ranges::sort(sources, std::greater(), &VolumeCopy::last_use);
  for (const VolumeCopy& source : sources) {
    if (source.folder == copy) continue;
    const absl::StatusOr<Fd> lock = TryLockInVolume(LockOfCopy(source.folder), LOCK_SH);
    if (!lock.ok() || NamesOrNone(source.folder).empty()) continue;
    const Path staging = StagingOfCopy(copy);
    RETURN_IF_ERROR(RemoveTree(staging));
    RETURN_IF_ERROR(CopyTree(source.folder, staging, cancelled));
    RETURN_IF_ERROR(MoveEntries(staging, copy));
    // The folder's owner stands for that of all its files, when the copy is given to a job's user.
    std::ignore = lchown(copy.c_str(), geteuid(), getegid());
    return true;
  }
  return false;
}

void VolumeCaches::Sweep(absl::Duration retention, const Cancelled& cancelled) const {
  const Path swept = root_ / kSweptFile;
  if (LastUse(swept) > absl::Now() - kSweepInterval) return;
  const absl::StatusOr<Fd> lock = TryLockInVolume(swept, LOCK_EX);
  if (!lock.ok()) return;
  MarkUsed(swept);

  std::vector<VolumeCopy> copies;
  for (const std::string& name : NamesOrNone(root_)) {
    // The volume may hold other things, such as lost+found.
    if (name.size() != kCacheFolderNameSize ||
        name.find_first_not_of("0123456789abcdef") != std::string::npos) {
      continue;
    }
    std::ranges::move(VolumeCopiesIn(root_ / name), std::back_inserter(copies));
  }
  std::ranges::sort(copies, {}, &VolumeCopy::last_use);
  const Path trash = root_ / kSweptTrash;
  RemoveTree(trash).IgnoreError();
  for (const VolumeCopy& copy : copies) {
    const absl::Duration unused = absl::Now() - copy.last_use;
    if (cancelled() || (unused < retention && !is_nearly_full_(root_))) return;
    // After an idle time, the first Pod of a run sweeps while the others mount their old copies.
    const bool forget = unused >= std::max(retention, kForgetAfter) &&
                        LastUse(copy.folder) < absl::Now() - kForgetAfter &&
                        NamesOrNone(copy.folder).empty();
    absl::Status status = DropVolumeCopy(copy, forget, trash);
    status.Update(RemoveTree(trash));
    if (!status.ok()) LogWarning("cannot sweep the cache volume: ", status.message());
  }
}

}  // namespace buildml::agent
