// A server that waits for the lease, and keeps its folder close to the holder's meanwhile.

#ifndef SERVER_FAILOVER_STANDBY_H_
#define SERVER_FAILOVER_STANDBY_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "server/failover/choice.h"
#include "server/failover/database_follower.h"
#include "server/failover/file_follower.h"
#include "server/failover/holder.h"

namespace buildml::server::failover {

// The checks of a start that need no lock on the data folder. An outage of the bucket passes them.
absl::Status CheckSettings(const Settings& settings, const Path& data_dir);

// TakeOver, for a bucket that may have a lease. It returns only once the holder has been fenced.
absl::Status TakeOverByHand(const Path& data_dir, const StorageSettings& storage);

// Describe and is_done are thread-safe.
class Standby {
 public:
  // Locks the folder and looks at the lease once. If that is free for this folder's own database,
  // the standby is done. Otherwise it goes on looking, on threads of its own.
  static absl::StatusOr<std::unique_ptr<Standby>> Start(const Settings& settings,
                                                        const Path& data_dir);
  ~Standby();

  Report Describe() const;
  // Whether the folder is ready to be served under the lease, or the server cannot go on.
  bool is_done() const { return is_done_; }
  // Call it once the standby is done. Describe works afterwards too.
  absl::StatusOr<std::unique_ptr<Holder>> Finish();

 private:
  Standby(Settings settings, std::unique_ptr<Folder> folder, Fd data_lock);

  // Each returns how long to wait before its next run.
  absl::Duration Watch();
  absl::Duration FollowFiles();
  absl::Duration FollowLogs();

  // Reads the lease, and takes it if the time has come. kUnavailable: the bucket is out of reach.
  absl::Status Look();
  absl::StatusOr<Candidate> DescribeSelf() const;
  absl::Status TakeLease(const Choice& choice, const std::string& etag);
  absl::Status StartFollowing();
  absl::Status BeginTerm();
  absl::Status Restore();
  void SetReason(int64_t term, const std::string& reason);

  const Settings settings_;
  const s3::Bucket bucket_;
  const std::string process_;
  std::unique_ptr<Folder> folder_;
  Fd data_lock_;

  // Only `watch_task_` uses these, until the standby is done.
  bool has_checked_bucket_ = false;
  // The last reason for waiting that was logged.
  std::string reason_;
  Stillness stillness_;
  std::unique_ptr<Lease> lease_;
  bool takes_copy_ = false;
  bool was_released_ = false;
  absl::Status outcome_;

  // Made before the two tasks that use them start, and used by `watch_task_` once they have ended.
  std::optional<DatabaseFollower> database_;
  std::optional<FileFollower> files_;
  FailureLogger file_failures_{"keep up with the holder"};
  FailureLogger log_failures_{"keep up with the holder's logs"};

  mutable absl::Mutex mutex_;
  Report report_ ABSL_GUARDED_BY(mutex_);
  // The copy that this server could take over from. Empty if there is none.
  std::string copy_ ABSL_GUARDED_BY(mutex_);

  // Ends the passes of `files_` that are under way.
  std::atomic<bool> is_interrupted_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> is_done_ = false;
  PeriodicTask file_task_;
  PeriodicTask log_task_;
  PeriodicTask watch_task_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_STANDBY_H_
