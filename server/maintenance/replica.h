// The copy of the data folder's files in the bucket, from which a standby takes over.

#ifndef SERVER_MAINTENANCE_REPLICA_H_
#define SERVER_MAINTENANCE_REPLICA_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "server/access/policy/vault.h"
#include "server/maintenance/folder_walk.h"
#include "server/storage/s3/bucket.h"

namespace buildml::server {

// The key in the bucket of a file's copy. `path` is relative to the data folder.
std::string ReplicaKey(const std::string& path);

// Copies the data folder's files to the bucket and back. Logs, mirrors and the recovery file are
// copied as they are. Every other file may be a key, and is sealed with the vault. For one thread
// at a time; the bucket and the vault must outlive it.
class Replica {
 public:
  Replica(Path data_dir, const s3::Bucket& bucket, const Vault& vault,
          std::function<bool()> cancelled)
      : data_dir_(std::move(data_dir)),
        bucket_(bucket),
        vault_(vault),
        cancelled_(std::move(cancelled)) {}

  // Returns those of the logs, given by their paths, that retention has removed.
  using ExpiredLogs =
      std::function<absl::StatusOr<std::set<std::string>>(const std::set<std::string>&)>;

  // Sends what has changed, and deletes what has gone. Logs are left alone if `expired` is null.
  absl::Status Update(const ExpiredLogs& expired);
  // Copies these logs to the bucket, skipping any that do not exist. Paths are relative to the data
  // folder.
  absl::Status SendLogs(const std::vector<std::string>& paths);

  // kFailedPrecondition unless the bucket has files that were sealed with this vault's key.
  absl::Status CheckKey() const;
  // Writes every file of the copy but the recovery file into the data folder, durably, and counts
  // them.
  absl::StatusOr<int64_t> Fetch();

 private:
  struct Copy {
    int64_t size = 0;
    // The copy has every change that was made before this time.
    absl::Time as_of;
  };
  struct Changes;

  absl::Status Load();
  bool IsCurrent(const FolderEntry& entry) const;
  absl::Status Consider(const FolderEntry& entry, Changes& changes) const;
  absl::Status SendLarge(const std::string& path);
  absl::Status SendSmall(const std::string& path, const std::string& content, absl::Time as_of);
  void Record(const std::string& path, const Copy& copy);
  void Forget(const std::string& path);
  std::optional<Copy> FindCopy(const std::string& path) const;
  // The paths of the copies for which `wanted` holds.
  std::vector<std::string> CopiedPaths(absl::FunctionRef<bool(const std::string&)> wanted) const;
  absl::StatusOr<std::string> GetSealed(const std::string& path) const;
  absl::Status FetchFile(const std::string& path) const;

  const Path data_dir_;
  const s3::Bucket& bucket_;
  const Vault& vault_;
  const std::function<bool()> cancelled_;
  bool loaded_ = false;
  mutable absl::Mutex mutex_;
  std::map<std::string, Copy> copies_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_REPLICA_H_
