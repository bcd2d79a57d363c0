// Making a data folder from a backup.

#ifndef CLIENT_BACKUP_RESTORE_H_
#define CLIENT_BACKUP_RESTORE_H_

#include <functional>

#include "client/backup/manifest.h"

namespace buildml::client {

// How the restored server learns which tokens are still good. By default it revokes them all.
struct RestoreOptions {
  // The data folder that the server last used, which has the latest tokens and other rights.
  Path previous;
  // Trust the backup's tokens.
  bool keep_tokens = false;
};

// Fills `data_dir` from the folder `backup`. `data_dir` must be new or empty, and is left empty
// after a failure. Every file is checked against the manifest. `progress` is told the bytes done,
// and its error stops the work.
absl::StatusOr<BackupSize> RestoreBackup(const Path& backup, const Path& data_dir,
                                         const RestoreOptions& options,
                                         const std::function<absl::Status(Bytes)>& progress);

}  // namespace buildml::client

#endif  // CLIENT_BACKUP_RESTORE_H_
