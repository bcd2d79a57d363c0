// A standby's keys, mirrors and logs, which follow the holder's copies in the bucket.

#ifndef SERVER_FAILOVER_FILE_FOLLOWER_H_
#define SERVER_FAILOVER_FILE_FOLLOWER_H_

#include <functional>
#include <map>
#include <string>

#include "server/failover/folder.h"
#include "server/maintenance/replica.h"

namespace buildml::server::failover {

// Each pass fetches only what has changed. A pass over the logs may run beside one over the other
// files. The folder must outlive this object.
class FileFollower {
 public:
  FileFollower(Folder& folder, const s3::Settings& bucket, Vault vault,
               std::function<bool()> cancelled);

  // Makes all but the logs as the bucket has them.
  absl::Status UpdateFiles();
  // UpdateFiles for the last time, once the old holder is gone. The files are then on disk.
  absl::Status FinishFiles();

  // Makes the logs as the bucket has them. That lists every one, and so can take minutes.
  absl::Status UpdateLogs();
  // Fetches logs that the last pass missed: those of the attempts that have not ended, and then
  // for a few seconds those of the latest results. The folder must have its database.
  absl::Status FetchRecentLogs();
  // As UpdateLogs, for a folder that is being served: it replaces no file, and deletes only the
  // logs that retention has removed.
  absl::Status FetchMissingLogs();

 private:
  // `path` is relative to the data folder. A copy that has gone is no error.
  absl::Status Fetch(const std::string& path, bool replace) const;
  absl::Status FetchLogs(const std::function<bool(const std::string&, int64_t)>& is_wanted,
                         bool replace) const;
  absl::Status FetchUnendedLogs() const;
  absl::Status ListFiles(std::map<std::string, s3::Object>& objects) const;

  Folder& folder_;
  const Path data_dir_;
  const s3::Bucket bucket_;
  const Vault vault_;
  const std::function<bool()> cancelled_;
  const Replica replica_;
  // By path, the ETags of the copies that were fetched of files that can change.
  std::map<std::string, std::string> etags_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_FILE_FOLLOWER_H_
