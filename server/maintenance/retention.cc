#include "server/maintenance/retention.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/api/reports.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/storage/db/blob_pins.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/results.h"
#include "server/storage/db/upkeep.h"

namespace buildml::server {
namespace {

// How many executions are read at a time. Most prunings stop at the first few.
constexpr int64_t kUnusedPage = 100;
constexpr absl::Duration kDiskProbeInterval = absl::Seconds(1);

}  // namespace

void Retention::Start() {
  task_.Start(absl::ZeroDuration(), [this] { return Tick(); });
}

absl::Duration Retention::Tick() {
  if (!next_pruning_) {
    const absl::MutexLock lock(&pruning_);
    // An error is ignored here, since Prune tries this again and reports it.
    SetAsideUnknownBlobs().IgnoreError();
    next_pruning_ = absl::Now() + settings_.interval;
  }
  ProbeDisk();
  if (!task_.stopping() && absl::Now() >= *next_pruning_) {
    if (const auto pruned = Prune(); !pruned.ok()) {
      LogWarning("retention: ", pruned.status().message());
    }
    next_pruning_ = absl::Now() + settings_.interval;
  }
  return std::min(*next_pruning_ - absl::Now(), kDiskProbeInterval);
}

// Writes a row once a full disk has room again. The loop counts as healthy only after a write
// succeeds, and an idle server would make none.
void Retention::ProbeDisk() {
  if (loop_.Health().ok() || !CheckRoomForRuns(data_dir()).ok()) return;
  loop_.Post([](LoopContext& ctx) { return WriteProbe(ctx.database, ctx.now); });
}

absl::Status Retention::PauseFor(const std::function<absl::Status()>& backup) {
  const auto count = [this](int change) {
    const absl::MutexLock lock(&pruning_);
    backups_ += change;
  };
  count(1);
  const absl::Cleanup resume = [&count] { count(-1); };
  return backup();
}

absl::Status Retention::CheckNotPaused() const {
  if (backups_ == 0) return absl::OkStatus();
  return absl::FailedPreconditionError("nothing is removed while a backup is being taken");
}

absl::Status Retention::SetAsideUnknownBlobs() {
  if (unknown_are_set_aside_) return absl::OkStatus();
  int64_t count = 0;
  RETURN_IF_ERROR(blobs_.List([&](const std::string& sha256, absl::Time) -> absl::Status {
    if (task_.stopping()) return absl::CancelledError("the server is stopping");
    ASSIGN_OR_RETURN(const bool kept, readers_.Get(IsBlobKept, sha256));
    if (kept) return absl::OkStatus();
    const absl::StatusOr<BlobLease> lease = blobs_.Lease(sha256);
    if (absl::IsNotFound(lease.status()) || absl::IsDataLoss(lease.status()))
      return absl::OkStatus();
    RETURN_IF_ERROR(lease.status());
    return loop_.Call([&](LoopContext& ctx) -> absl::Status {
      ASSIGN_OR_RETURN(const bool named_meanwhile, IsBlobKept(ctx.database, sha256));
      if (named_meanwhile) return absl::OkStatus();
      ++count;
      return PinBlob(ctx.database, kSetAsideUnknown, sha256, lease->size);
    });
  }));
  unknown_are_set_aside_ = true;
  if (count > 0) {
    LogWarning("set aside ", Count(count, "artifact"),
               " that the database does not name; see `buildctl-ml admin check`");
  }
  return absl::OkStatus();
}

absl::StatusOr<Bytes> Retention::DropSetAside() {
  const absl::MutexLock lock(&pruning_);
  RETURN_IF_ERROR(CheckNotPaused());
  RETURN_IF_ERROR(SetAsideUnknownBlobs());
  ASSIGN_OR_RETURN(const auto set_aside, readers_.Get(ListSetAside));
  Bytes freed;
  for (const auto& blob : set_aside) {
    RETURN_IF_ERROR(loop_.Call([&blob](LoopContext& ctx) -> absl::Status {
      RETURN_IF_ERROR(UnpinBlob(ctx.database, kSetAsideUnknown, blob.first));
      return UnpinBlob(ctx.database, kSetAsidePublished, blob.first);
    }));
    ASSIGN_OR_RETURN(const Bytes size, RemoveBlob(blob.first));
    freed += size;
  }
  return freed;
}

Bytes Retention::Shortfall() const {
  const std::optional<DiskSpace> space = SpaceAt(data_dir());
  return space ? settings_.min_free - space->free : Bytes();
}

absl::StatusOr<StorageUsage> Retention::Usage() {
  StorageUsage usage = {.disk = SpaceAt(data_dir())};
  ASSIGN_OR_RETURN(usage.kept, readers_.Get(StoredSize));
  ASSIGN_OR_RETURN(usage.pinned, readers_.Get(PinnedSize));
  return usage;
}

absl::StatusOr<Retention::Removed> Retention::ExpireUnused(absl::Time now) {
  ASSIGN_OR_RETURN(const Bytes stored, readers_.Get(StoredSize));
  const Bytes shortfall = Shortfall();
  Removed removed;
  for (Unused last;;) {
    ASSIGN_OR_RETURN(const std::vector<Unused> unused, readers_.Get(ListUnused, last, kUnusedPage));
    if (unused.empty()) return removed;
    for (const Unused& execution : unused) {
      const bool too_old =
          settings_.max_age > absl::ZeroDuration() && now - execution.last_used > settings_.max_age;
      const bool too_much =
          settings_.max_size > Bytes() && stored - removed.size > settings_.max_size;
      if (!too_old && !too_much && removed.size >= shortfall) return removed;
      bool expired = false;
      RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(expired, Expire(ctx.database, execution));
        return absl::OkStatus();
      }));
      if (!expired) continue;
      ASSIGN_OR_RETURN(const Bytes size, RemoveFilesOf(execution.id));
      removed.size += size;
      ++removed.executions;
    }
    last = unused.back();
  }
}

absl::StatusOr<bool> Retention::ExpireOne(const Unused& execution) {
  const absl::MutexLock lock(&pruning_);
  RETURN_IF_ERROR(CheckNotPaused());
  bool expired = false;
  RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
    ASSIGN_OR_RETURN(expired, Expire(ctx.database, execution));
    return absl::OkStatus();
  }));
  if (expired) RETURN_IF_ERROR(RemoveFilesOf(execution.id).status());
  return expired;
}

absl::StatusOr<v1::PruneStorageResponse> Retention::Prune() {
  const absl::MutexLock lock(&pruning_);
  RETURN_IF_ERROR(CheckNotPaused());
  const absl::Time now = absl::Now();
  ASSIGN_OR_RETURN(const Removed removed, ExpireUnused(now));
  RETURN_IF_ERROR(SetAsideUnknownBlobs());
  Bytes freed = removed.size;
  // Removes old blobs that nothing keeps, such as lost attempts' outputs and an index's pruned
  // files.
  for (const std::string& sha256 : blobs_.Sweep(now)) {
    ASSIGN_OR_RETURN(const Bytes size, RemoveBlob(sha256));
    freed += size;
  }
  ASSIGN_OR_RETURN(const Bytes kept, readers_.Get(StoredSize));
  v1::PruneStorageResponse response;
  response.set_expired(removed.executions);
  response.set_freed_bytes(freed.count());
  response.set_kept_bytes(kept.count());
  if (freed > Bytes()) {
    LogInfo("retention freed ", FormatBytes(freed), " of ", Count(response.expired(), "execution"));
  }
  return response;
}

absl::StatusOr<Bytes> Retention::RemoveBlob(const std::string& sha256) {
  return blobs_.Remove(sha256, [&] { return readers_.Get(IsBlobKept, sha256); });
}

absl::StatusOr<Bytes> Retention::RemoveFilesOf(ExecutionId id) {
  ASSIGN_OR_RETURN(const records::ExecutionRecord record, readers_.Get(ReadExecution, id));
  Bytes freed;
  for (const v1::Attempt* attempt : AttemptsAndHelpers(record)) {
    freed += Bytes(logs_.Size(attempt->id()));
    RETURN_IF_ERROR(logs_.Remove(attempt->id()));
  }
  for (const v1::File* file : BlobsOf(record.outcome())) {
    ASSIGN_OR_RETURN(const Bytes size, RemoveBlob(file->sha256()));
    freed += size;
  }
  return freed;
}

}  // namespace buildml::server
