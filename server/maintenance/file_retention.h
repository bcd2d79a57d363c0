// Removes the artifacts and logs of executions that are old, or do not fit.

#ifndef SERVER_MAINTENANCE_FILE_RETENTION_H_
#define SERVER_MAINTENANCE_FILE_RETENTION_H_

#include <functional>

#include "server/loop/barrier.h"
#include "server/maintenance/retention_settings.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/results.h"
#include "server/storage/db/retention_state.h"

namespace buildml::server {

struct RemovedFiles {
  int64_t executions = 0;
  Bytes size;
  // The part of `size` that was on the server's disk.
  Bytes on_disk;
};

// A file is queued in the transaction that gives it up, and removed from the queue once it is gone.
// So a crash leaks none, and no pruning looks at a file that stays. Not thread-safe.
class FileRetention {
 public:
  FileRetention(const RetentionSettings& settings, Readers& readers, BlobStore& blobs,
                LogStore& logs, Barrier& barrier, WriteDatabase write)
      : settings_(settings),
        readers_(readers),
        blobs_(blobs),
        logs_(logs),
        barrier_(barrier),
        write_(std::move(write)) {}

  // Expires executions, least recently used first, until what is left is within the settings.
  // `shortfall` says how much the disk lacks of `min_free`.
  absl::StatusOr<RemovedFiles> Prune(absl::Time now, const std::function<Bytes()>& shortfall);
  // Expires one execution unless it has been used since it was listed, and returns whether it did.
  absl::StatusOr<bool> ExpireOne(const Unused& execution, absl::Time now);
  // Removes the files that are queued. A blob that cannot be removed holds up no log.
  absl::Status RemoveQueued(absl::Time now, RemovedFiles& removed);

 private:
  absl::Status ExpireOldAndExcess(absl::Time now, RemovedFiles& removed);
  absl::Status FreeDisk(Bytes shortfall, absl::Time now, RemovedFiles& removed);
  absl::StatusOr<bool> HasFileInBucket(ExecutionId id);
  absl::Status FinishExpiries();
  absl::Status RemoveQueuedLogs(absl::Time now, RemovedFiles& removed);
  absl::Status RemoveQueuedBlobs(RemovedFiles& removed);
  // False only once the database's copy in the bucket has given the blob up too.
  absl::StatusOr<bool> IsKept(const std::string& sha256);

  const RetentionSettings settings_;
  Readers& readers_;
  BlobStore& blobs_;
  LogStore& logs_;
  Barrier& barrier_;
  const WriteDatabase write_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_FILE_RETENTION_H_
