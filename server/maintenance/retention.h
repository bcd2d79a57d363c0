// Retention: decides when old files, history and mirrors are pruned, and keeps that from backups.

#ifndef SERVER_MAINTENANCE_RETENTION_H_
#define SERVER_MAINTENANCE_RETENTION_H_

#include <atomic>
#include <functional>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "buildml/v1/admin.pb.h"
#include "buildml/v1/cache.pb.h"
#include "common/base/periodic_task.h"
#include "server/loop/loop.h"
#include "server/maintenance/file_retention.h"
#include "server/maintenance/history_retention.h"
#include "server/maintenance/retention_settings.h"
#include "server/storage/blobs/disk_space.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

struct StorageUsage {
  // Artifacts and logs that retention may remove, and blobs that it may not.
  Bytes kept;
  Bytes pinned;
  std::optional<DiskSpace> disk;
};

// Thread-safe. It never removes what a live run uses. Nor does it remove a blob that was stored
// before the server started and that the database does not name, since the database may be an old
// copy or another server's.
class Retention {
 public:
  Retention(const RetentionSettings& settings, Readers& readers, BlobStore& blobs, LogStore& logs,
            Mirrors& mirrors, Loop& loop);
  ~Retention();

  // Settles the ages of history, and starts the threads that prune at every interval and notice
  // when a full disk has room again. The loop must be running.
  absl::Status Start();
  // The ages in force, once Start has returned.
  const HistoryAges& ages() const { return ages_; }

  // Prune, ExpireOne and DropSetAside are kFailedPrecondition while a backup is being taken.
  absl::StatusOr<v1::PruneStorageResponse> Prune();
  // Removes one execution's files and logs, unless it has been used since it was listed or a live
  // run uses it. Returns whether it did.
  absl::StatusOr<bool> ExpireOne(const Unused& execution);
  // Deletes the blobs that were set aside, but for those that the database names, and returns the
  // bytes freed.
  absl::StatusOr<Bytes> DropSetAside();
  absl::StatusOr<v1::PreviewRetentionResponse> Preview(const v1::PreviewRetentionRequest& request,
                                                       const std::function<bool()>& cancelled);
  // Calls `backup`, and removes nothing until that has returned.
  absl::Status PauseFor(const std::function<absl::Status()>& backup);
  absl::StatusOr<StorageUsage> Usage();

 private:
  Path data_dir() const { return readers_.path().parent_path(); }
  // Commits `work` on the loop, and then leaves the loop to others for longer than that took.
  absl::Status Write(const std::function<absl::Status(Database&)>& work);
  // Whether long work should give way, to a backup or to the server's stop.
  bool Interrupted() const { return backups_ > 0 || task_.stopping(); }
  absl::Status CheckNotPaused() const;

  // Each does the periodic work that is due, and returns the time until more may be.
  absl::Duration Tick();
  absl::Duration TickMirrors();
  void ProbeDisk();
  absl::Status PruneFiles(v1::PruneStorageResponse& pruned);
  // Works for a short while, and returns whether it has finished.
  absl::StatusOr<bool> PruneSomeHistory(v1::PruneStorageResponse& pruned);
  absl::Status PruneAllMirrors(v1::PruneStorageResponse& pruned);
  // Pins every stored blob that the database does not name. Does nothing once it has succeeded.
  absl::Status SetAsideUnknownBlobs() ABSL_EXCLUSIVE_LOCKS_REQUIRED(pruning_);

  const RetentionSettings settings_;
  Readers& readers_;
  BlobStore& blobs_;
  Mirrors& mirrors_;
  Loop& loop_;
  HistoryAges ages_;
  bool keeps_by_default_ = false;
  std::atomic<int> backups_ = 0;

  absl::Mutex pruning_;
  FileRetention files_ ABSL_GUARDED_BY(pruning_);
  HistoryRetention history_ ABSL_GUARDED_BY(pruning_);
  bool unknown_are_set_aside_ ABSL_GUARDED_BY(pruning_) = false;
  // When the next pruning is due, and what the one under way has done. Only `task_` uses them.
  std::optional<absl::Time> next_pruning_;
  std::optional<v1::PruneStorageResponse> under_way_;
  // Whether the last periodic pruning reached the end of the old runs.
  std::atomic<bool> history_is_pruned_ = false;

  // Mirrors have a lock and a thread of their own, since repacking one can take minutes.
  absl::Mutex pruning_mirrors_;
  // When all mirrors are next pruned. Only `mirror_task_` uses it, and sets it in its first run.
  std::optional<absl::Time> next_mirror_pruning_;

  PeriodicTask task_;
  PeriodicTask mirror_task_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_RETENTION_H_
