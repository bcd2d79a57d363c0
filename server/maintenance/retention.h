// Retention: removes the files and logs of executions that are old, or do not fit.

#ifndef SERVER_MAINTENANCE_RETENTION_H_
#define SERVER_MAINTENANCE_RETENTION_H_

#include <functional>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "buildml/v1/cache.pb.h"
#include "common/base/periodic_task.h"
#include "server/loop/loop.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/disk_space.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/results.h"

namespace buildml::server {

struct RetentionSettings {
  // How long an execution's files are kept after it was made or last taken from the cache. Zero: no
  // limit.
  absl::Duration max_age = absl::Hours(24 * 30);
  // The most that all artifacts and logs may take. Zero: no limit.
  Bytes max_size;
  // The free space that pruning tries to leave on the data folder's disk. Zero: no minimum.
  Bytes min_free;
  absl::Duration interval = absl::Minutes(10);
};

struct StorageUsage {
  // Artifacts and logs that retention may remove, and blobs that it may not.
  Bytes kept;
  Bytes pinned;
  std::optional<DiskSpace> disk;
};

// Prunes old artifacts and logs. Thread-safe. It never removes what a live run uses. Nor does it
// remove a blob that was stored before the server started and that the database does not name,
// since the database may be an old copy or another server's.
class Retention {
 public:
  Retention(RetentionSettings settings, Readers& readers, BlobStore& blobs, LogStore& logs,
            Loop& loop)
      : settings_(settings), readers_(readers), blobs_(blobs), logs_(logs), loop_(loop) {}

  // Starts a thread that prunes at every interval, and notices when a full disk has room again.
  void Start();
  // Prune and DropSetAside are kFailedPrecondition while a backup is being taken.
  absl::StatusOr<v1::PruneStorageResponse> Prune();
  // Deletes the blobs that were set aside, but for those that the database names, and returns the
  // bytes freed.
  absl::StatusOr<Bytes> DropSetAside();
  // Expires one execution and removes its files and logs. False if it has been used since it was
  // listed. kFailedPrecondition while a backup is being taken.
  absl::StatusOr<bool> ExpireOne(const Unused& execution);
  // Calls `backup`, and removes no artifact or log until that has returned.
  absl::Status PauseFor(const std::function<absl::Status()>& backup);
  // The space in use. It sums a table, so do not call it on the loop's thread or every second.
  absl::StatusOr<StorageUsage> Usage();

 private:
  struct Removed {
    int executions = 0;
    Bytes size;
  };

  Path data_dir() const { return readers_.path().parent_path(); }
  // Does the periodic work that is due, and returns the time until more is.
  absl::Duration Tick();
  void ProbeDisk();
  absl::Status CheckNotPaused() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(pruning_);
  // Pins every stored blob that the database does not name. Does nothing once it has succeeded.
  absl::Status SetAsideUnknownBlobs() ABSL_EXCLUSIVE_LOCKS_REQUIRED(pruning_);
  // How much must go for the disk to have `min_free`.
  Bytes Shortfall() const;
  // Expires executions, least recently used first, until what is left is within the settings.
  absl::StatusOr<Removed> ExpireUnused(absl::Time now);
  absl::StatusOr<Bytes> RemoveBlob(const std::string& sha256);
  absl::StatusOr<Bytes> RemoveFilesOf(ExecutionId id);

  const RetentionSettings settings_;
  Readers& readers_;
  BlobStore& blobs_;
  LogStore& logs_;
  Loop& loop_;
  absl::Mutex pruning_;
  int backups_ ABSL_GUARDED_BY(pruning_) = 0;
  bool unknown_are_set_aside_ ABSL_GUARDED_BY(pruning_) = false;
  // When the next pruning is due. Only `task_` uses it, and sets it in its first run.
  std::optional<absl::Time> next_pruning_;
  PeriodicTask task_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_RETENTION_H_
