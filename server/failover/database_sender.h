// The holder's copy of its database in the bucket.

#ifndef SERVER_FAILOVER_DATABASE_SENDER_H_
#define SERVER_FAILOVER_DATABASE_SENDER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "common/base/condition_variable.h"
#include "common/base/periodic_task.h"
#include "server/failover/folder.h"
#include "server/failover/lease.h"
#include "server/failover/litestream.h"
#include "server/maintenance/failure_logger.h"
#include "server/storage/db/wal_guard.h"

namespace buildml::server::failover {

// Keeps a copy of the database under the lease's term, and has the lease name it once it is whole.
//
// Before 0.5.15, Litestream silently leaves out a commit that comes during its checkpoint, and
// damages a snapshot during which the log starts over. So it reads the database only when this
// class asks, and the log can start over only while the server's writes wait and no snapshot is
// under way. Nor can it tell what it missed while it was down, so each of its starts makes a new
// copy.
//
// Thread-safe. The folder and the lease must outlive it.
class DatabaseSender {
 public:
  DatabaseSender(Settings settings, const Folder& folder, Lease& lease);
  ~DatabaseSender() { Stop(); }

  // Call it once the database has been migrated, and is open.
  void Start();
  // Says that the bucket has the folder's files. Until then no first copy is named, since a standby
  // could not start from the database alone.
  void AllowFirstCopy();
  void Stop();

  // Returns once the lease names a copy that has every commit from before the call, or at once if
  // no copy may be named yet. `cancelled` is polled. After a failure it may be called again.
  absl::Status Sync(const std::function<bool()>& cancelled);

  // Whether the lease names the copy that is being kept.
  bool is_named() const { return is_named_; }
  // The time since the start of the last round that succeeded, or since this object was made.
  absl::Duration Lag() const;
  // The time from the first to the last of the rounds that have failed since one succeeded.
  absl::Duration FailingFor() const;
  // The keys of the copies that must not be deleted: the one that is being kept, and the last two
  // that the lease has named.
  std::vector<std::string> CopiesInUse() const;

 private:
  absl::Duration RunRound();
  absl::Status Send();
  absl::Status StartCopy();
  absl::Status NameCopy();
  absl::Status Checkpoint();

  const Settings settings_;
  const Path work_dir_;
  const Path database_;
  Lease& lease_;
  // Whether a standby could take over, so that Sync must wait.
  std::atomic<bool> is_needed_;
  std::atomic<bool> is_allowed_ = false;
  std::atomic<bool> is_named_ = false;

  mutable absl::Mutex mutex_;
  ConditionVariable round_ended_;
  int64_t rounds_started_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t rounds_ended_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status last_status_ ABSL_GUARDED_BY(mutex_);
  // The times in this class are on SteadyNow's clock.
  absl::Time copied_at_ ABSL_GUARDED_BY(mutex_);
  absl::Time failing_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  absl::Duration failing_for_ ABSL_GUARDED_BY(mutex_);
  std::string copy_ ABSL_GUARDED_BY(mutex_);
  std::string named_copy_ ABSL_GUARDED_BY(mutex_);
  std::string former_copy_ ABSL_GUARDED_BY(mutex_);

  // Only `task_` uses these.
  std::unique_ptr<WalGuard> guard_;
  std::unique_ptr<Litestream> litestream_;
  bool has_synced_ = false;
  // Doubles when Litestream runs out of time, so that a slow link gets the copy in the end.
  int patience_factor_ = 1;
  absl::Time next_start_ = absl::InfinitePast();
  absl::Time next_checkpoint_;
  FailureLogger failures_{"copy the database to the bucket"};

  PeriodicTask task_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_DATABASE_SENDER_H_
