// Holding the lease: writing it, renewing it, and ending the process when that fails.

#ifndef SERVER_FAILOVER_LEASE_H_
#define SERVER_FAILOVER_LEASE_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "server/failover/fence.h"
#include "server/failover/lease_record.h"
#include "server/storage/s3/bucket.h"

namespace buildml::server::failover {

// The time between renewals of a lease of `duration`.
inline absl::Duration RenewalInterval(absl::Duration duration) { return duration / 8; }
// The time allowed for one read or write of the lease.
inline absl::Duration LeaseCallTimeout(absl::Duration duration) { return duration / 4; }
// The time from the start of a renewal until the fence, if no other succeeds. The rest of the lease
// is for clocks that run at different speeds, and for requests that are on their way.
inline absl::Duration FenceDelay(absl::Duration duration) { return duration * 0.8; }

// Tries the conditional writes that a lease relies on, with an object of its own. `with_race` also
// sends two at once, which can take a second. kFailedPrecondition: the service lacks or ignores
// them.
absl::Status CheckConditionalWrites(const s3::Bucket& bucket, absl::Duration timeout,
                                    bool with_race);

// While this object lives, either the lease is this process's or the process has been killed.
// Thread-safe.
class Lease {
 public:
  // Writes `record` over the version with `etag`, which is empty if there is no owner. kAborted:
  // another server was first.
  static absl::StatusOr<std::unique_ptr<Lease>> Take(const s3::Settings& bucket, LeaseRecord record,
                                                     std::string etag);

  LeaseRecord record() const;
  // Changes the record that the next write stores.
  void Change(absl::FunctionRef<void(LeaseRecord&)> change);
  // Stores the record now. After a failure, a later renewal may still store it.
  absl::Status Write();
  // Lets a standby take over at once. The process must have stopped all that a holder does.
  absl::Status Release();

 private:
  Lease(const s3::Settings& bucket, LeaseRecord record, std::string etag,
        std::unique_ptr<Fence> fence);
  absl::Status TryWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  absl::Duration Renew();

  const s3::Bucket bucket_;
  const absl::Duration duration_;
  const std::unique_ptr<Fence> fence_;
  absl::Mutex write_mutex_;
  std::string etag_ ABSL_GUARDED_BY(write_mutex_);
  mutable absl::Mutex mutex_;
  LeaseRecord record_ ABSL_GUARDED_BY(mutex_);
  // The fence's deadline.
  absl::Time deadline_ ABSL_GUARDED_BY(mutex_);
  // Only `task_` uses it.
  bool is_failing_ = false;
  PeriodicTask task_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_LEASE_H_
