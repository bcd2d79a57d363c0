// A standby's database, which follows the holder's copy in the bucket.

#ifndef SERVER_FAILOVER_DATABASE_FOLLOWER_H_
#define SERVER_FAILOVER_DATABASE_FOLLOWER_H_

#include <functional>
#include <memory>
#include <string>

#include "server/failover/folder.h"
#include "server/failover/litestream.h"
#include "server/storage/s3/bucket.h"

namespace buildml::server::failover {

// The last transaction in a file of Litestream's, by its key. Zero if the key is no such file's.
uint64_t LastTransactionOf(absl::string_view key);

// For one thread at a time.
class DatabaseFollower {
 public:
  DatabaseFollower(Settings settings, const Folder& folder);

  // Has Litestream follow `copy`, from the start if it was following another, has ended or is
  // stuck. Returns whether the database has all that the copy had at the last call, or has now.
  absl::StatusOr<bool> Follow(const std::string& copy);
  // Waits until the database has all of `copy`, which nobody may write any more, and moves it into
  // the data folder.
  absl::Status Install(const std::string& copy, const std::function<bool()>& cancelled);

 private:
  // The last transaction that the database has; zero until the first restore has ended.
  uint64_t Position() const;
  // The last transaction that the copy has.
  absl::StatusOr<uint64_t> ReadEnd() const;
  // Some services keep an empty object of an upload whose sender died, and no restore gets past it.
  absl::Status DeleteEmptyFiles() const;
  // Starts Litestream if need be. `end` is a transaction that it should be on its way to.
  absl::Status KeepRunning(const std::string& copy, uint64_t end);

  const Settings settings_;
  const s3::Bucket bucket_;
  const Path data_dir_;
  const Path work_dir_;
  const Path database_;
  std::string copy_;
  std::unique_ptr<Litestream> litestream_;
  int starts_ = 0;
  // Spaces out the restarts of a Litestream that keeps failing.
  absl::Time next_check_;
  uint64_t known_end_ = 0;
  // The database's time of change as it was last seen, and when it last changed or was not behind.
  std::filesystem::file_time_type changed_;
  absl::Time progress_at_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_DATABASE_FOLLOWER_H_
