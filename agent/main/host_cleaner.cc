#include "agent/main/host_cleaner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/engine/containers/container.h"
#include "agent/os/files.h"
#include "agent/os/machine.h"
#include "agent/os/memory.h"
#include "agent/setup/workspace_setup.h"
#include "agent/trial/trial.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"

namespace buildml::agent {
namespace {

// Removes the older half of the images that are not in use, and takes them out of `images`. Returns
// whether there were any. The size of the image that did not fit is not known.
bool DropOlderHalf(std::vector<Evictable>& images) {
  std::ranges::sort(images, {}, &Evictable::last_use);
  int64_t left = (std::ranges::count(images, false, &Evictable::in_use) + 1) / 2;
  std::vector<Evictable> kept;
  for (const Evictable& image : images) {
    if (left > 0 && !image.in_use && image.drop()) {
      --left;
    } else {
      kept.push_back(image);
    }
  }
  images.swap(kept);
  return images.size() < kept.size();
}

}  // namespace

HostCleaner::HostCleaner(const Settings& settings, const AttemptDeps& deps, AttemptTable& attempts)
    : deps_(deps),
      attempts_(attempts),
      clock_offset_(absl::Now() - SteadyNow()),
      limits_{settings.cache_retention, settings.disk_budget, settings.host.min_free_disk} {
  tidier_.Start(absl::ZeroDuration(), [this, interval = settings.health_interval] {
    Tidy();
    return interval;
  });
  static constexpr absl::Duration kWatchInterval = absl::Seconds(1);
  watcher_.Start(kWatchInterval, [this] {
    WatchRoom();
    WatchIdleness();
    return kWatchInterval;
  });
}

void HostCleaner::Configure(const Settings& settings) {
  const absl::MutexLock lock(&mutex_);
  limits_ = {settings.cache_retention, settings.disk_budget, settings.host.min_free_disk};
  deps_.stores.touched = true;
  tidier_.Request();
}

HostCleaner::Limits HostCleaner::CurrentLimits() {
  const absl::MutexLock lock(&mutex_);
  return limits_;
}

// Starts a tidy as soon as a disk runs short, before a job is stopped for the lack of room. While
// it stays short, starts another whenever it has filled further or a job has let go of something.
void HostCleaner::WatchRoom() {
  constexpr int kStepsOfMinimum = 8;
  const Limits limits = CurrentLimits();
  const Bytes room = LeastRoom();
  if (room >= limits.spare()) {
    room_at_request_.reset();
  } else if (!room_at_request_ || deps_.stores.touched ||
             (*room_at_request_ - room).count() > limits.min_free_disk.count() / kStepsOfMinimum) {
    room_at_request_ = room;
    tidier_.Request();
  }
  if (deps_.stores.pull_needs_room) tidier_.Request();
  // A report of the stores also says whether the engine's disk is low.
  const bool engine_is_low = !DisksOfEngine().WhyLow("", limits.min_free_disk).empty();
  if (std::exchange(engine_was_low_, engine_is_low) != engine_is_low) {
    deps_.reporter.StoresChanged();
  }
}

// Gives memory back once after a spell of work, though not between jobs that follow each other.
void HostCleaner::WatchIdleness() {
  constexpr int kIdleLooks = 3;
  // Compares the count of attempts too, because a short one can come and go between two checks.
  const int64_t taken = attempts_.CountTaken();
  if (std::exchange(attempts_taken_, taken) != taken || !attempts_.IsIdle()) {
    looks_until_shedding_ = kIdleLooks;
  } else if (looks_until_shedding_ > 0) {
    --looks_until_shedding_;
    if (looks_until_shedding_ == 0) ShedMemory();
  }
}

void HostCleaner::Tidy() {
  const Limits limits = CurrentLimits();
  DropUnused(limits.retention);
  absl::Status status = EmptyTrash();
  // These steps start the engine and walk folders, so they run only after the stores were used or
  // when disk is short.
  if (deps_.stores.touched.exchange(false) || must_trim_again_ || deps_.stores.pull_needs_room ||
      LeastRoom() < limits.spare()) {
    status.Update(RemoveStrayContainers());
    status.Update(Trim(limits));
    must_trim_again_ = !status.ok();
  }
  if (!status.ok() && status != last_failure_ && !ending_.raised()) {
    LogWarning("cannot tidy up, and will try again: ", status.message());
  }
  last_failure_ = status;
  if (attempts_.IsIdle()) ShedMemory();
}

void HostCleaner::DropUnused(absl::Duration retention) {
  // Caps the time by the steady clock, so that a wall clock that jumps ahead does not expire
  // everything.
  const absl::Time now = std::min(absl::Now(), SteadyNow() + clock_offset_);
  Stores& stores = deps_.stores;
  stores.caches.DropUnusedSince(now - retention);
  stores.mirrors.DropUnusedSince(now - retention);
  stores.blobs.DropPartialsBefore(now - absl::Hours(24));
  if (deps_.builder != nullptr) {
    deps_.builder->ForgetUnusedSince(now - retention, ending_.AsCancelled());
  }
}

// Removes this agent's containers whose attempts are over, such as those left because the engine
// was down when an attempt ended.
absl::Status HostCleaner::RemoveStrayContainers() {
  const Engine* const engine = deps_.engine;
  if (engine == nullptr) return absl::OkStatus();
  const Cancelled cancelled = ending_.AsCancelled();
  ASSIGN_OR_RETURN(const auto containers,
                   engine->ListContainers(deps_.settings.instance_id, cancelled));
  absl::Status status;
  for (const ListedContainer& container : containers) {
    const std::string& home = container.state_dir;
    // A container labelled with another state folder is another agent's, if that folder exists. If
    // not, it was this agent's folder before a move.
    const bool is_twins = !home.empty() && home != deps_.settings.state_dir && Exists(home);
    if (is_twins || attempts_.IsActive(container.attempt_id)) continue;
    if (IsTrialUnderWay(deps_.stores.scratch, container.attempt_id)) continue;
    ASSIGN_OR_RETURN(
        const std::vector<std::string> heirs,
        engine->ListHeirs(absl::StrCat(kAttemptLabel, "=", container.attempt_id), cancelled));
    if (std::ranges::count(heirs, container.id) > 0) continue;
    status.Update(engine->Remove(container.id, cancelled));
  }
  return status;
}

absl::Status HostCleaner::EmptyTrash() {
  const Path& trash = deps_.stores.trash.folder();
  absl::Status status;
  bool has_mount = false;
  for (const std::string& name : ListFolder(trash).value_or(std::vector<std::string>())) {
    const absl::Status removed = RemoveTree(trash / name);
    has_mount = has_mount || absl::IsFailedPrecondition(removed);
    status.Update(removed);
  }
  // Files that cannot be deleted are chowned to the agent first, unless a job left a mount among
  // them, whose files would change owner too.
  if (status.ok() || deps_.engine == nullptr || has_mount) return status;
  ASSIGN_OR_RETURN(const records::Container access, DescribeEngine(deps_, ending_.AsCancelled()));
  RETURN_IF_ERROR(ChownWithHostTools(access, RandomHex(16), {trash}, ending_.AsCancelled()));
  return RemoveTree(trash);
}

absl::Status HostCleaner::Trim(const Limits& limits) {
  Stores& stores = deps_.stores;
  absl::StatusOr<std::vector<Evictable>> images = std::vector<Evictable>();
  if (deps_.engine != nullptr) {
    images =
        stores.images.ListEvictable(*deps_.engine, attempts_.ImagesInUse(), ending_.AsCancelled());
  }
  std::vector<Evictable> evictable = images.value_or(std::vector<Evictable>());
  if (stores.pull_needs_room) {
    if (DropOlderHalf(evictable)) LogInfo("removed images to make room for a pull");
    stores.pull_needs_room = false;
  }
  for (const auto& part : {stores.caches.ListEvictable(), stores.mirrors.ListEvictable(),
                           stores.blobs.ListEvictable(), stores.compiles.ListEvictable()}) {
    evictable.insert(evictable.end(), part.begin(), part.end());
  }
  const EngineDisks disks = DisksOfEngine();
  const Bytes spare = limits.spare();
  DiskLimit state_disk = {
      .is_short = [&] { return RoomBeside(stores.scratch).value_or(spare) < spare; }};
  DiskLimit image_disk = {.is_short = [&] { return disks.images.HasLessThan(spare); }};
  // Without `disk_budget`, the stores may fill half of each file system.
  const auto half_of = [](const Path& folder) { return Bytes(DiskSize(folder).count() / 2); };
  Bytes most = limits.budget.value_or(half_of(stores.scratch));
  if (!disks.images.Room()) {
    image_disk = state_disk;
  } else if (!limits.budget && !OnSameFileSystem(stores.scratch, disks.images.reached_by)) {
    state_disk.most = std::exchange(most, kNoSizeLimit);
    image_disk.most = half_of(disks.images.reached_by);
  }
  const Bytes dropped = budget_.Trim(std::move(evictable), most, state_disk, image_disk);
  if (dropped > Bytes(0)) {
    LogInfo("removed ", FormatBytes(dropped), " of what was used least recently");
    deps_.reporter.StoresChanged();
  }
  if (deps_.builder != nullptr && disks.volumes.HasLessThan(spare)) {
    RETURN_IF_ERROR(deps_.builder->Prune(ending_.AsCancelled()));
  }
  return images.status();
}

EngineDisks HostCleaner::DisksOfEngine() const {
  return deps_.engine == nullptr ? EngineDisks() : deps_.engine->Disks();
}

Bytes HostCleaner::LeastRoom() const {
  const EngineDisks disks = DisksOfEngine();
  Bytes least = kNoSizeLimit;
  for (const std::optional<Bytes> room :
       {RoomBeside(deps_.stores.scratch), disks.images.Room(), disks.volumes.Room()}) {
    least = std::min(least, room.value_or(least));
  }
  return least;
}

}  // namespace buildml::agent
