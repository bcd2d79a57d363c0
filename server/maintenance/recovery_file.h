// recovery.db: a small copy of what an older database must not undo. It has the tokens, the
// repositories, the secrets, the indexes' settings, the yanks and the digests of published files.

#ifndef SERVER_MAINTENANCE_RECOVERY_FILE_H_
#define SERVER_MAINTENANCE_RECOVERY_FILE_H_

#include <mutex>
#include <optional>
#include <string>

#include "server/loop/background_worker.h"
#include "server/main/server.h"
#include "server/storage/s3/bucket.h"

namespace buildml::server {

// The row of `database_version`, which a database and its recovery file both have.
struct DatabaseVersion {
  std::string id;
  int64_t serial = 0;
  bool saved = false;
};

absl::StatusOr<DatabaseVersion> ReadDatabaseVersion(Database& database);
// Nothing if there is no such file.
absl::StatusOr<std::optional<DatabaseVersion>> ReadRecoveryVersion(const Path& file);

// Makes the database agree with the recovery file that is attached to it as `newer`. Call it in a
// transaction.
absl::Status ApplyRecoveryFile(Database& database);

// Replaces the folder's recovery file with the bucket's copy if that is a later one of the same
// database, or if the folder has none.
absl::Status FetchLaterRecoveryFile(const s3::Bucket& bucket, const Path& data_dir);

// Keeps the recovery file within a second of the database while it lives. The core must have
// started, and must outlive it. Thread-safe.
class RecoveryFileWriter {
 public:
  explicit RecoveryFileWriter(Core& core);
  ~RecoveryFileWriter();

  // Brings the file up to date before it returns. A failure is logged, and tried again shortly.
  void Flush();

 private:
  absl::Status WriteIfChanged();

  Core& core_;
  std::mutex mutex_;
  std::optional<int64_t> written_serial_;
  BackgroundWorker worker_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_RECOVERY_FILE_H_
