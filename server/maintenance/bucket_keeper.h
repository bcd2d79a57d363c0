// One server to a bucket: claiming it, copying the data folder to it, and taking it over.

#ifndef SERVER_MAINTENANCE_BUCKET_KEEPER_H_
#define SERVER_MAINTENANCE_BUCKET_KEEPER_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/main/server.h"
#include "server/maintenance/replica.h"

namespace buildml::server {

// A bucket names the data folder that owns it, because each server's retention deletes the
// artifacts that its own database does not know. While a keeper lives it watches that name, and
// sends the process SIGTERM if it becomes another's.
class BucketKeeper {
 public:
  // Null if the server has no bucket. It observes `core`, so it is made before that starts and
  // lives until that has stopped. kFailedPrecondition: the bucket is another's.
  static absl::StatusOr<std::unique_ptr<BucketKeeper>> Start(Core& core);
  ~BucketKeeper();

 private:
  explicit BucketKeeper(Core& core);

  void Watch();
  void OnCommitted(const Changes& changes);
  void Replicate();
  absl::Status SendFinishedLogs(Replica& replica);
  void CopyOldBlobs();
  bool stopping();
  // Waits for a time on SteadyNow's clock, and says whether to go on.
  bool WaitUntil(absl::Time time, const std::function<bool()>& or_until = nullptr);

  Core& core_;
  const s3::Bucket bucket_;
  const absl::Duration interval_;
  std::string folder_id_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::vector<std::string> finished_logs_;
};

// Takes a bucket that has no owner, and returns the id that it knows `data_dir` by.
absl::StatusOr<std::string> ClaimBucket(const s3::Bucket& bucket, const Path& data_dir);

// Makes `data_dir`, which has a restored database and secrets.key, the owner of the bucket, and
// fetches the files that were copied there. It may be run again after a failure.
absl::Status TakeOver(const Path& data_dir, const StorageSettings& settings);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_BUCKET_KEEPER_H_
