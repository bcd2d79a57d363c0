// recovery.db: a small copy of what an older database must not undo. It has the tokens, the
// repositories, the secrets, the issuer's keys, the indexes' settings, the yanks and the digests of
// published files.

#ifndef SERVER_MAINTENANCE_RECOVERY_FILE_H_
#define SERVER_MAINTENANCE_RECOVERY_FILE_H_

#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/loop/background_worker.h"
#include "server/loop/loop.h"
#include "server/maintenance/last_ids_file.h"
#include "server/storage/db/readers.h"
#include "server/storage/db/recovery.h"
#include "server/storage/git/mirrors.h"
#include "server/storage/s3/bucket.h"

namespace buildml::server {

// The database version that a recovery file was written from; nullopt if there is no such file.
absl::StatusOr<std::optional<DatabaseVersion>> ReadRecoveryVersion(const Path& file);

// Replaces the folder's recovery file with the bucket's copy if that is a later one of the same
// database, or if the folder has none.
absl::Status FetchLaterRecoveryFile(const s3::Bucket& bucket, const Path& data_dir);

// Keeps the recovery file and the file of last ids within a second of the database while it lives.
// The loop must have started. Thread-safe.
class RecoveryFileWriter {
 public:
  RecoveryFileWriter(const Path& data_dir, Readers& readers, Loop& loop, Mirrors& mirrors,
                     Notifier& notifier);
  ~RecoveryFileWriter();

  // Brings the file up to date before it returns. A failure is logged, and tried again shortly.
  void Flush();

 private:
  absl::Status WriteIfChanged();

  const Path file_;
  Readers& readers_;
  Loop& loop_;
  Mirrors& mirrors_;
  absl::Mutex mutex_;
  std::optional<int64_t> written_serial_ ABSL_GUARDED_BY(mutex_);
  LastIdsWriter last_ids_ ABSL_GUARDED_BY(mutex_);
  BackgroundWorker worker_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_RECOVERY_FILE_H_
