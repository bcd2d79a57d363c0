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
#include "common/base/keyed_lock.h"
#include "server/access/policy/vault.h"
#include "server/maintenance/folder_walk.h"
#include "server/storage/s3/bucket.h"

namespace buildml::server {

// The key in the bucket of a file's copy. `path` is relative to the data folder.
std::string ReplicaKey(const std::string& path);

// Copies the data folder's files to the bucket and back. Logs, mirrors and the recovery files are
// copied as they are. Every other file may be a key, and is sealed with the vault. The folder is
// copied in parts, each mirror being one, and no part waits for another. Thread-safe; the vault
// must outlive it.
class Replica {
 public:
  Replica(Path data_dir, s3::Bucket bucket, const Vault& vault, std::function<bool()> cancelled)
      : data_dir_(std::move(data_dir)),
        bucket_(std::move(bucket)),
        vault_(vault),
        cancelled_(std::move(cancelled)) {}

  // Returns those of the logs, given by their paths, that retention has removed.
  using ExpiredLogs =
      std::function<absl::StatusOr<std::set<std::string>>(const std::set<std::string>&)>;

  // Each of these sends what has changed in a part, and deletes what has gone. kNotFound: a file
  // went as it was being copied, and the next call does without it.

  // The files of IsAccessPath.
  absl::Status UpdateAccessFiles();
  // recovery.db and last-ids.db. They are sent only after `catch_up` has succeeded, which is called
  // once they have been read.
  absl::Status UpdateRecoveryFiles(const std::function<absl::Status()>& catch_up);
  absl::Status UpdateMirror(const std::string& mirror);
  // All but the recovery files and the logs.
  absl::Status UpdateFolder();
  // Its first call lists the whole bucket's copy, which can take minutes.
  absl::Status UpdateLogs(const ExpiredLogs& expired);
  bool HasCopyOf(const std::string& path) const { return FindCopy(path).has_value(); }

  // Copies these logs to the bucket, skipping any that do not exist. Paths are relative to the data
  // folder.
  absl::Status SendLogs(const std::vector<std::string>& paths);

  // kFailedPrecondition unless the bucket has files that were sealed with this vault's key.
  absl::Status CheckKey() const;
  // Writes every file of the copy but the recovery files into the data folder, durably, and counts
  // them.
  absl::StatusOr<int64_t> Fetch();
  // Gives `sink` the content of one file's copy.
  absl::Status ReadCopy(const std::string& path, const ByteSink& sink) const;

 private:
  struct Copy {
    int64_t size = 0;
    // The copy has every change that was made before this time.
    absl::Time as_of;
  };
  struct Changes;

  // Notes the bucket's copies below `prefix` whose parts are `wanted`.
  absl::Status Load(const std::string& prefix, absl::FunctionRef<bool(const std::string&)> wanted);
  // Learns what the bucket has of a part, at the first call. The part's lock must be held.
  absl::Status LoadPartOnce(const std::string& part);
  absl::Status UpdatePart(const std::string& part, const std::function<absl::Status()>& catch_up,
                          const ExpiredLogs& expired);
  absl::Status SendChanges(Changes& changes, absl::Time as_of);
  absl::Status DeleteAbsent(const std::string& part, const Changes& changes,
                            const ExpiredLogs& expired);
  // The mirrors in the folder, and those that the bucket is known to have.
  absl::StatusOr<std::set<std::string>> ListMirrorParts() const;
  bool IsCurrent(const FolderEntry& entry) const;
  absl::Status Consider(const FolderEntry& entry, Changes& changes) const;
  absl::Status SendLarge(const std::string& path);
  absl::Status SendSmall(const std::string& path, const std::string& content, absl::Time as_of);
  void Record(const std::string& path, const Copy& copy);
  void Forget(const std::string& path);
  std::optional<Copy> FindCopy(const std::string& path) const;
  absl::StatusOr<std::string> GetSealed(const std::string& path) const;
  absl::Status FetchFile(const std::string& path) const;

  const Path data_dir_;
  const s3::Bucket bucket_;
  const Vault& vault_;
  const std::function<bool()> cancelled_;
  // A lock for each part, and for each log, so that an older copy cannot overwrite a newer one.
  KeyedLock locks_;
  mutable absl::Mutex mutex_;
  // By part, and then by path.
  std::map<std::string, std::map<std::string, Copy>> copies_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> loaded_parts_ ABSL_GUARDED_BY(mutex_);
};

// Makes the mirrors that have been fetched into `data_dir` fit for git, and syncs the folder.
absl::Status FinishFetchedFolder(const Path& data_dir);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_REPLICA_H_
