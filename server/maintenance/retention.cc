#include "server/maintenance/retention.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/maintenance/mirror_retention.h"
#include "server/maintenance/retention_preview.h"
#include "server/storage/db/blob_pins.h"
#include "server/storage/db/upkeep.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kTickInterval = absl::Seconds(1);
// How long history is deleted before other pruning gets its turn.
constexpr absl::Duration kHistoryTurn = absl::Seconds(1);
constexpr absl::Duration kLongestRest = absl::Milliseconds(50);

bool KeepsLonger(std::optional<absl::Duration> age, absl::Duration usual) {
  return age && (*age == absl::ZeroDuration() || *age > usual);
}

void LogPruned(const v1::PruneStorageResponse& pruned) {
  if (pruned.freed_bytes() > 0) {
    LogInfo("retention freed ", FormatBytes(Bytes(pruned.freed_bytes())), " of ",
            Count(pruned.expired(), "execution"));
  }
  if (pruned.deleted_runs() > 0) LogInfo("retention deleted ", Count(pruned.deleted_runs(), "run"));
  if (pruned.deleted_mirrors() > 0) {
    LogInfo("retention deleted ", Count(pruned.deleted_mirrors(), "git mirror"));
  }
}

}  // namespace

Retention::Retention(const RetentionSettings& settings, Readers& readers, BlobStore& blobs,
                     LogStore& logs, Mirrors& mirrors, Loop& loop)
    : settings_(settings),
      readers_(readers),
      blobs_(blobs),
      mirrors_(mirrors),
      loop_(loop),
      files_(settings, readers, blobs, logs, loop.barrier(),
             std::bind_front(&Retention::Write, this)),
      history_(readers, std::bind_front(&Retention::Write, this)) {}

// The first task's stop also interrupts the second.
Retention::~Retention() { task_.Stop(); }

absl::Status Retention::Start() {
  ASSIGN_OR_RETURN(keeps_by_default_, readers_.Get(KeepsByDefault));
  // Once more has been kept than the defaults would, a start without the settings, as on a standby,
  // must not delete it.
  if (!keeps_by_default_ && (KeepsLonger(settings_.history, kDefaultHistory) ||
                             KeepsLonger(settings_.audit, kDefaultAudit))) {
    RETURN_IF_ERROR(loop_.Call([](LoopContext& ctx) { return KeepByDefault(ctx.database); }));
    keeps_by_default_ = true;
  }
  const auto or_default = [this](std::optional<absl::Duration> age, absl::Duration usual) {
    return age.value_or(keeps_by_default_ ? absl::ZeroDuration() : usual);
  };
  ages_ = {or_default(settings_.history, kDefaultHistory),
           or_default(settings_.audit, kDefaultAudit)};
  if (keeps_by_default_ && !(settings_.history && settings_.audit)) {
    LogWarning("history grows without limit until retention.",
               settings_.history ? "audit" : "history",
               " is set; `buildctl-ml admin retention` shows what that would delete");
  }
  task_.Start(absl::ZeroDuration(), [this] { return Tick(); });
  mirror_task_.Start(absl::ZeroDuration(), [this] { return TickMirrors(); });
  return absl::OkStatus();
}

absl::Status Retention::Write(const std::function<absl::Status(Database&)>& work) {
  if (task_.stopping()) return absl::CancelledError("the server is stopping");
  RETURN_IF_ERROR(CheckNotPaused());
  const absl::Time start = SteadyNow();
  RETURN_IF_ERROR(loop_.Call([&work](LoopContext& ctx) { return work(ctx.database); }));
  absl::SleepFor(std::min(3 * (SteadyNow() - start), kLongestRest));
  return absl::OkStatus();
}

absl::Duration Retention::Tick() {
  if (!next_pruning_) {
    const absl::MutexLock lock(&pruning_);
    // An error is ignored here, since PruneFiles tries this again and reports it.
    SetAsideUnknownBlobs().IgnoreError();
    next_pruning_ = absl::Now() + settings_.interval;
  }
  ProbeDisk();
  const auto report = [this](const absl::Status& status) {
    if (!status.ok() && !task_.stopping()) LogWarning("retention: ", status.message());
  };
  if (!task_.stopping() && absl::Now() >= *next_pruning_) {
    if (!under_way_) under_way_.emplace();
    report(PruneFiles(*under_way_));
    next_pruning_ = absl::Now() + settings_.interval;
  }
  if (under_way_) {
    const absl::StatusOr<bool> finished = backups_ > 0 ? true : PruneSomeHistory(*under_way_);
    report(finished.status());
    history_is_pruned_ = finished.value_or(false);
    // A short rest lets a caller who waits for the lock have it.
    if (!finished.value_or(true)) return absl::Milliseconds(10);
    LogPruned(*std::exchange(under_way_, std::nullopt));
  }
  return std::min(*next_pruning_ - absl::Now(), kTickInterval);
}

absl::Duration Retention::TickMirrors() {
  const absl::Time now = absl::Now();
  absl::Status status;
  if (next_mirror_pruning_ && now >= *next_mirror_pruning_ && history_is_pruned_) {
    v1::PruneStorageResponse pruned;
    status = PruneAllMirrors(pruned);
    LogPruned(pruned);
    const absl::Duration day = absl::Hours(24);
    next_mirror_pruning_ = now + (Interrupted() ? settings_.interval : day);
  } else if (const absl::MutexLock lock(&pruning_mirrors_); !Interrupted()) {
    // At a start, nothing is known of how many refs a mirror has.
    const absl::StatusOr<std::vector<std::string>> names =
        next_mirror_pruning_ ? mirrors_.use().ListGrown() : mirrors_.use().List();
    status = names.ok() ? FoldMirrors(mirrors_, *names, now, [this] { return Interrupted(); })
                        : names.status();
    if (!next_mirror_pruning_) next_mirror_pruning_ = now;
  }
  if (!status.ok() && !Interrupted()) LogWarning("retention: ", status.message());
  return kTickInterval;
}

// Writes a row once a full disk has room again. The loop counts as healthy only after a write
// succeeds, and an idle server would make none.
void Retention::ProbeDisk() {
  if (loop_.Health().ok() || !CheckRoomForRuns(data_dir()).ok()) return;
  loop_.Post([](LoopContext& ctx) { return WriteProbe(ctx.database, ctx.now); });
}

absl::Status Retention::PauseFor(const std::function<absl::Status()>& backup) {
  ++backups_;
  const absl::Cleanup resume = [this] { --backups_; };
  // Waits for the pruning that is under way, which gives up at its next step.
  for (absl::Mutex* const pruning : {&pruning_, &pruning_mirrors_}) {
    const absl::MutexLock lock(pruning);
  }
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
    ASSIGN_OR_RETURN(const bool queued, readers_.Get(IsBlobQueued, sha256));
    if (queued) return absl::OkStatus();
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
  for (const auto& blob : set_aside) {
    RETURN_IF_ERROR(loop_.Call([&blob](LoopContext& ctx) -> absl::Status {
      RETURN_IF_ERROR(UnpinBlob(ctx.database, kSetAsideUnknown, blob.first));
      return UnpinBlob(ctx.database, kSetAsidePublished, blob.first);
    }));
  }
  RemovedFiles removed;
  RETURN_IF_ERROR(files_.RemoveQueued(absl::Now(), removed));
  return removed.size;
}

absl::StatusOr<StorageUsage> Retention::Usage() {
  StorageUsage usage = {.disk = SpaceAt(data_dir())};
  ASSIGN_OR_RETURN(usage.kept, readers_.Get(StoredSize));
  ASSIGN_OR_RETURN(usage.pinned, readers_.Get(PinnedSize));
  return usage;
}

absl::StatusOr<bool> Retention::ExpireOne(const Unused& execution) {
  const absl::MutexLock lock(&pruning_);
  RETURN_IF_ERROR(CheckNotPaused());
  return files_.ExpireOne(execution, absl::Now());
}

absl::Status Retention::PruneFiles(v1::PruneStorageResponse& pruned) {
  const absl::MutexLock lock(&pruning_);
  RETURN_IF_ERROR(CheckNotPaused());
  const auto shortfall = [this] {
    const std::optional<DiskSpace> space = SpaceAt(data_dir());
    return space ? settings_.min_free - space->free : Bytes();
  };
  ASSIGN_OR_RETURN(const RemovedFiles removed, files_.Prune(absl::Now(), shortfall));
  pruned.set_expired(pruned.expired() + removed.executions);
  pruned.set_freed_bytes(pruned.freed_bytes() + removed.size.count());
  return SetAsideUnknownBlobs();
}

absl::StatusOr<bool> Retention::PruneSomeHistory(v1::PruneStorageResponse& pruned) {
  const absl::MutexLock lock(&pruning_);
  RETURN_IF_ERROR(CheckNotPaused());
  const auto pause = [this, end = SteadyNow() + kHistoryTurn] {
    return Interrupted() || SteadyNow() > end;
  };
  ASSIGN_OR_RETURN(const DeletedHistory deleted, history_.Prune(ages_, absl::Now(), pause));
  pruned.set_deleted_runs(pruned.deleted_runs() + deleted.runs);
  pruned.set_deleted_audit_entries(pruned.deleted_audit_entries() + deleted.audit_entries);
  return deleted.finished;
}

absl::Status Retention::PruneAllMirrors(v1::PruneStorageResponse& pruned) {
  const absl::MutexLock lock(&pruning_mirrors_);
  RETURN_IF_ERROR(CheckNotPaused());
  const absl::Time now = absl::Now();
  const auto interrupted = [this] { return Interrupted(); };
  if (ages_.history == absl::ZeroDuration()) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, mirrors_.use().List());
    return FoldMirrors(mirrors_, names, now, interrupted);
  }
  // A standby must not get back a run whose source has gone.
  RETURN_IF_ERROR(loop_.barrier().WaitUnlessStalled());
  ASSIGN_OR_RETURN(const int64_t deleted,
                   PruneMirrors(readers_, mirrors_, now - ages_.history, now, interrupted));
  pruned.set_deleted_mirrors(deleted);
  return absl::OkStatus();
}

absl::StatusOr<v1::PruneStorageResponse> Retention::Prune() {
  v1::PruneStorageResponse pruned;
  RETURN_IF_ERROR(PruneFiles(pruned));
  {
    const absl::MutexLock lock(&pruning_);
    history_.StartOver();
  }
  for (bool finished = false; !finished;) {
    ASSIGN_OR_RETURN(finished, PruneSomeHistory(pruned));
    if (task_.stopping()) return absl::UnavailableError("the server is stopping");
  }
  const absl::Status mirrors_pruned = PruneAllMirrors(pruned);
  LogPruned(pruned);
  if (!mirrors_pruned.ok()) RETURN_IF_ERROR(CheckNotPaused());
  RETURN_IF_ERROR(mirrors_pruned);
  ASSIGN_OR_RETURN(const Bytes kept, readers_.Get(StoredSize));
  pruned.set_kept_bytes(kept.count());
  return pruned;
}

absl::StatusOr<v1::PreviewRetentionResponse> Retention::Preview(
    const v1::PreviewRetentionRequest& request, const std::function<bool()>& cancelled) {
  const HistoryAges tried = {request.has_history() ? FromProto(request.history()) : ages_.history,
                             request.has_audit() ? FromProto(request.audit()) : ages_.audit};
  if (std::min(tried.history, tried.audit) < absl::ZeroDuration()) {
    return absl::InvalidArgumentError("an age cannot be negative");
  }
  ASSIGN_OR_RETURN(v1::PreviewRetentionResponse preview,
                   PreviewDeletions(readers_, mirrors_, tried, absl::Now(), cancelled));
  *preview.mutable_history() = ToProto(ages_.history);
  *preview.mutable_audit() = ToProto(ages_.audit);
  preview.set_keeps_by_default(keeps_by_default_);
  return preview;
}

}  // namespace buildml::server
