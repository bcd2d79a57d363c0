// Deciding when the database's write-ahead log may start over, for Litestream's sake.

#ifndef SERVER_STORAGE_DB_WAL_GUARD_H_
#define SERVER_STORAGE_DB_WAL_GUARD_H_

#include <functional>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Every write transaction of this process holds this mutex as a reader.
absl::Mutex& WritePauseMutex();

// A connection of its own to a database that is in use. For one thread at a time.
class WalGuard {
 public:
  using Work = std::function<absl::Status()>;

  static absl::StatusOr<std::unique_ptr<WalGuard>> Open(const Path& path);
  explicit WalGuard(std::unique_ptr<Database> database);
  ~WalGuard();

  // Calls `work` while a read transaction keeps the log from starting over. That holds only if the
  // log has a frame that the database's file lacks, which `add_frame` makes sure of.
  absl::Status WhilePinned(bool add_frame, const Work& work);
  // Calls `work` while this process's write transactions wait. Unlike SQLite's own lock, this lets
  // another process write.
  static absl::Status WhileWritesWait(const Work& work);

 private:
  absl::Status Pin();

  const std::unique_ptr<Database> database_;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_WAL_GUARD_H_
