// One server to a bucket: claiming it, keeping it, and taking it over.

#ifndef SERVER_MAINTENANCE_BUCKET_OWNERSHIP_H_
#define SERVER_MAINTENANCE_BUCKET_OWNERSHIP_H_

#include <functional>
#include <memory>
#include <string>

#include "common/base/periodic_task.h"
#include "server/maintenance/failure_logger.h"
#include "server/storage/blobs/settings.h"
#include "server/storage/s3/bucket.h"

namespace buildml::server {

// The object that holds the id of the bucket's data folder or, with failover, the lease.
inline constexpr char kOwnerKey[] = "owner";

// Whether the content of that object is a lease.
inline bool IsLease(const std::string& owner) { return owner.starts_with('{'); }

// A bucket names the data folder that owns it, because each server's retention deletes the
// artifacts that its own database does not know. While this object lives it watches that name, and
// sends the process SIGTERM if it becomes another's. Thread-safe.
class BucketOwnership {
 public:
  // Null if the server has no bucket. kFailedPrecondition: the bucket is another's.
  static absl::StatusOr<std::unique_ptr<BucketOwnership>> Claim(const Path& data_dir,
                                                                const StorageSettings& settings);
  // For the holder of a failover lease. It watches nothing and Check always passes, since the
  // process ends before another can have the bucket.
  static std::unique_ptr<BucketOwnership> UnderLease(const StorageSettings& settings);

  const s3::Bucket& bucket() const { return bucket_; }
  // Reads the bucket's owner now. kFailedPrecondition: another data folder has taken it over.
  absl::Status Check() const;

 private:
  BucketOwnership(const s3::Settings& settings, absl::Duration interval)
      : bucket_(settings), interval_(interval) {}
  absl::Duration Watch();

  const s3::Bucket bucket_;
  const absl::Duration interval_;
  // Empty under a lease.
  std::string folder_id_;
  FailureLogger failures_{"reach the bucket"};
  PeriodicTask task_;
};

// Claims the bucket for `data_dir` if it has no owner, and returns the folder's id.
absl::StatusOr<std::string> ClaimBucket(const s3::Bucket& bucket, const Path& data_dir);

// Makes `data_dir`, which has a restored database and secrets.key, the owner of the bucket, and
// fetches the files that were copied there. It may be run again after a failure. `claimed` is
// called between the two.
absl::Status TakeOver(const Path& data_dir, const StorageSettings& settings,
                      const std::function<absl::Status()>& claimed);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_BUCKET_OWNERSHIP_H_
