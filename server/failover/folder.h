// What a server with failover keeps about its own data folder, under failover/.

#ifndef SERVER_FAILOVER_FOLDER_H_
#define SERVER_FAILOVER_FOLDER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/base/file.h"

namespace buildml::server::failover {

struct FolderState {
  // The random id by which a lease names this folder. It changes when the database is replaced.
  std::string id;
  // Rises while the folder is served, and is stored here before the lease has it. So a copy or an
  // old snapshot of the folder has a lower one than the lease.
  int64_t mark = 0;
  // The last term that the folder was served in; zero if there was none.
  int64_t term = 0;
  // Whether the bucket had all of the database when it was last closed.
  bool is_handed_over = false;
  // Whether the bucket may have logs that this folder has yet to fetch.
  bool lacks_logs = false;
  // The name of the set-aside folder that takes the logs which only this folder has. Empty once
  // they have been moved.
  std::string set_aside;
  // The name of the bucket in which the folder has been a holder or a standby; empty if in none.
  std::string bucket;
};

// Thread-safe.
class Folder {
 public:
  static constexpr size_t kMostSetAside = 3;

  // Locks the folder against other servers with failover, for as long as the object lives.
  static absl::StatusOr<std::unique_ptr<Folder>> Open(const Path& data_dir);
  // Deletes the state, for a folder that is about to be used without a lease.
  static absl::Status Forget(const Path& data_dir);
  // kFailedPrecondition if the folder has been used with a bucket of another name. It would start a
  // lease of its own in this one, while the other servers go on in that. Takes no lock.
  static absl::Status CheckBucket(const Path& data_dir, const std::string& bucket);

  const Path& data_dir() const { return data_dir_; }
  // The folder failover/.
  const Path& path() const { return path_; }
  // Names the lock, and so this boot of this machine and this very folder. A lease with the same
  // place was written by a process that has ended, or this one could not have the lock.
  const std::string& place() const { return place_; }
  bool HasDatabase() const;
  // Tells one secrets.key from another, and reveals nothing of it. Empty if there is none.
  absl::StatusOr<std::string> KeyFingerprint() const;

  FolderState state() const;
  // Stores the changed state durably. A failure changes nothing.
  absl::Status Change(absl::FunctionRef<void(FolderState&)> change);

  // Moves a database that another server has gone on from out of the way, and says so in the log.
  // Deletes the oldest that was set aside if there are over kMostSetAside.
  absl::Status SetAsideDatabase();
  Path SetAsidePath(const std::string& name) const { return path_ / "set-aside" / name; }
  // The set-aside databases that may hold what the bucket never got.
  int64_t CountSetAside() const;

 private:
  Folder(const Path& data_dir, Fd lock, std::string place, FolderState state);

  const Path data_dir_;
  const Path path_;
  const Fd lock_;
  const std::string place_;
  mutable absl::Mutex mutex_;
  FolderState state_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_FOLDER_H_
