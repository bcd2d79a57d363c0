#include "agent/main/host_cleaner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/attempt/setup.h"
#include "agent/runners/container.h"
#include "agent/state/files.h"
#include "agent/state/memory.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"

namespace buildml::agent {

Janitor::Janitor(const Settings& settings, const Services& services, AttemptTable& attempts)
    : services_(services),
      attempts_(attempts),
      clock_offset_(absl::Now() - SteadyNow()),
      limits_{settings.cache_retention, settings.disk_budget, settings.host.min_free_disk},
      chore_(settings.health_interval, [this] { Tidy(); }),
      watch_(absl::Seconds(1), [this] {
        WatchRoom();
        WatchIdleness();
      }) {
  chore_.Request();
}

void Janitor::Configure(const Settings& settings) {
  const std::lock_guard lock(mutex_);
  limits_ = {settings.cache_retention, settings.disk_budget, settings.host.min_free_disk};
  services_.stores.touched = true;
  chore_.Request();
}

Janitor::Limits Janitor::CurrentLimits() {
  const std::lock_guard lock(mutex_);
  return limits_;
}

// Makes room as soon as it runs short, before a job is stopped for the lack of it.
void Janitor::WatchRoom() {
  const bool is_short = IsShortOfRoom(CurrentLimits());
  if (!std::exchange(was_short_, is_short) && is_short) chore_.Request();
}

// Gives memory back once after a spell of work, though not between jobs that follow each other.
void Janitor::WatchIdleness() {
  constexpr int kIdleLooks = 3;
  // A short attempt can come and go between two looks.
  const int64_t taken = attempts_.CountTaken();
  if (std::exchange(attempts_taken_, taken) != taken || !attempts_.IsIdle()) {
    looks_until_shedding_ = kIdleLooks;
  } else if (looks_until_shedding_ > 0) {
    --looks_until_shedding_;
    if (looks_until_shedding_ == 0) ShedMemory();
  }
}

void Janitor::Tidy() {
  const Limits limits = CurrentLimits();
  DropUnused(limits.retention);
  absl::Status status = EmptyTrash();
  // The rest starts the engine and walks folders, which an idle agent need not.
  if (services_.stores.touched.exchange(false) || IsShortOfRoom(limits)) {
    status.Update(RemoveStrayContainers());
    status.Update(Trim(limits));
    if (!status.ok()) services_.stores.touched = true;
  }
  if (!status.ok() && status != last_trouble_ && !ending_.raised()) {
    LogWarning("cannot tidy up, and will try again: ", status.message());
  }
  last_trouble_ = status;
  if (attempts_.IsIdle()) ShedMemory();
}

void Janitor::DropUnused(absl::Duration retention) {
  // A clock that leaps ahead makes nothing old.
  const absl::Time now = std::min(absl::Now(), SteadyNow() + clock_offset_);
  Stores& stores = services_.stores;
  stores.caches.DropUnusedSince(now - retention);
  stores.mirrors.DropUnusedSince(now - retention);
  stores.blobs.DropPartialsBefore(now - absl::Hours(24));
  if (services_.builder != nullptr) {
    services_.builder->ForgetUnusedSince(now - retention, ending_.AsCancelled());
  }
}

// An engine that was down when an attempt ended still has that attempt's containers.
absl::Status Janitor::RemoveStrayContainers() {
  const Engine* const engine = services_.engine;
  if (engine == nullptr) return absl::OkStatus();
  const Cancelled cancelled = ending_.AsCancelled();
  ASSIGN_OR_RETURN(const auto containers,
                   engine->ListContainers(services_.settings.instance_id, cancelled));
  absl::Status status;
  for (const ListedContainer& container : containers) {
    const std::string& home = container.state_dir;
    // A folder that is gone was this one, before it was moved.
    const bool is_twins = !home.empty() && home != services_.settings.state_dir && Exists(home);
    if (is_twins || attempts_.IsActive(container.attempt_id)) continue;
    ASSIGN_OR_RETURN(
        const std::vector<std::string> heirs,
        engine->ListHeirs(absl::StrCat(kAttemptLabel, "=", container.attempt_id), cancelled));
    if (std::ranges::count(heirs, container.id) > 0) continue;
    status.Update(engine->Remove(container.id, cancelled));
  }
  return status;
}

absl::Status Janitor::EmptyTrash() {
  const Path& trash = services_.stores.trash.folder();
  absl::Status status;
  bool has_mount = false;
  for (const std::string& name : ListFolder(trash).value_or(std::vector<std::string>())) {
    const absl::Status removed = RemoveTree(trash / name);
    has_mount = has_mount || absl::IsFailedPrecondition(removed);
    status.Update(removed);
  }
  // Taking the files back would change the owner of what a job left mounted.
  if (status.ok() || services_.engine == nullptr || has_mount) return status;
  ASSIGN_OR_RETURN(const records::Container access,
                   DescribeEngine(services_, ending_.AsCancelled()));
  RETURN_IF_ERROR(TakeBack(access, RandomHex(16), {trash}));
  return RemoveTree(trash);
}

absl::Status Janitor::Trim(const Limits& limits) {
  Stores& stores = services_.stores;
  absl::StatusOr<std::vector<Kept>> images = std::vector<Kept>();
  if (services_.engine != nullptr) {
    images = stores.images.Stock(*services_.engine, attempts_.ImagesInUse(), ending_.AsCancelled());
  }
  std::vector<Kept> stock = images.value_or(std::vector<Kept>());
  for (const auto& part : {stores.caches.Stock(), stores.mirrors.Stock(), stores.blobs.Stock()}) {
    stock.insert(stock.end(), part.begin(), part.end());
  }
  std::error_code error;
  const auto half =
      static_cast<int64_t>(std::filesystem::space(stores.scratch, error).capacity / 2);
  const Bytes dropped = budget_.Trim(std::move(stock), limits.budget.value_or(Bytes(half)),
                                     [&] { return IsShortOfRoom(limits); });
  if (dropped > Bytes(0)) {
    LogInfo("removed ", FormatBytes(dropped), " of what was used least recently");
    services_.reporter.StoresChanged();
  }
  if (services_.builder != nullptr && IsShortOfRoom(limits)) {
    RETURN_IF_ERROR(services_.builder->Prune(ending_.AsCancelled()));
  }
  return images.status();
}

// It makes room well before the host would stop taking jobs.
bool Janitor::IsShortOfRoom(const Limits& limits) const {
  const std::optional<Bytes> room = RoomBeside(services_.stores.scratch);
  return room && *room - limits.min_free_disk < limits.min_free_disk;
}

}  // namespace buildml::agent
