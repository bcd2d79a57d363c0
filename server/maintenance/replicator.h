// Keeping the bucket up to date with the data folder, for a standby to take over from.

#ifndef SERVER_MAINTENANCE_REPLICATOR_H_
#define SERVER_MAINTENANCE_REPLICATOR_H_

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "server/loop/barrier.h"
#include "server/loop/loop_context.h"
#include "server/maintenance/bucket_ownership.h"
#include "server/maintenance/replica.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Copies the data folder and its blobs to the bucket, on two threads of its own.
class Replicator {
 public:
  Replicator(const Path& data_dir, absl::Duration interval, const BucketOwnership& ownership,
             const Vault& vault, Readers& readers, BlobStore& blobs, LogStore& logs,
             Barrier& barrier);
  ~Replicator() { *stopping_ = true; }

  // Starts the threads. A barrier that is to be enabled must be by now, or the recovery files could
  // reach the bucket ahead of the database.
  void Start();
  // Has each attempt's log sent when the attempt ends. The loop must stop before this object goes.
  LoopObserver Observer();
  // Has source and finished logs copied by whoever stores them, before the database can name them.
  // Call it before the server starts.
  void CopyAtOnce(Mirrors& mirrors);
  // The small files that a round of the barrier covers.
  absl::Status SendAccessFiles() { return replica_->UpdateAccessFiles(); }

  // Whether the bucket has had the whole folder at some time since the start.
  bool HasCopiedAll() const { return has_copied_folder_ && has_copied_logs_ && has_copied_blobs_; }
  // Sends the finished logs and the changed files now. It works after the loop has stopped too.
  absl::Status Flush();

 private:
  void OnCommitted(const Changes& changes);
  // Each returns how long to wait before its next run.
  absl::Duration Replicate();
  absl::Duration CopyOldBlobs();
  absl::Status SendFinishedLogs();
  absl::Status SendRecoveryFiles();
  absl::Status SurveyLogs();
  // Returns those of `paths` that are logs which retention has removed.
  absl::StatusOr<std::set<std::string>> FindExpiredLogs(const std::set<std::string>& paths);

  const Path data_dir_;
  const absl::Duration interval_;
  const BucketOwnership& ownership_;
  Readers& readers_;
  BlobStore& blobs_;
  LogStore& logs_;
  Barrier& barrier_;

  // Cancels the work of both tasks at once, before either is waited for.
  const std::shared_ptr<std::atomic<bool>> stopping_ = std::make_shared<std::atomic<bool>>(false);
  // It is shared with the mirrors and the logs, which outlive this object.
  const std::shared_ptr<Replica> replica_;
  std::atomic<bool> has_copied_folder_ = false;
  std::atomic<bool> has_copied_logs_ = false;
  std::atomic<bool> has_copied_blobs_ = false;
  absl::Mutex mutex_;
  std::vector<std::string> finished_logs_ ABSL_GUARDED_BY(mutex_);

  // Only `folder_task_` uses these. The times are on SteadyNow's clock.
  FailureLogger folder_failures_{"copy the data folder to the bucket"};
  absl::Time next_update_ = absl::InfinitePast();
  absl::Time next_survey_ = absl::InfinitePast();
  // Only `blob_task_` uses it.
  FailureLogger blob_failures_{"copy the artifacts on disk to the bucket"};

  PeriodicTask folder_task_;
  PeriodicTask blob_task_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_REPLICATOR_H_
