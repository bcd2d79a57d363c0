// The checks and repairs of the data folder at a start, before anything is made or deleted there.

#ifndef SERVER_MAINTENANCE_STARTUP_H_
#define SERVER_MAINTENANCE_STARTUP_H_

#include <string>

#include "server/loop/loop.h"
#include "server/storage/blobs/settings.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Migrates the database and, if it is a restored one, withdraws the rights that have been withdrawn
// since, or may have been. kFailedPrecondition, with the folder unchanged, if the folder has lost
// its database, its recovery file or a key, or has another server's.
absl::Status PrepareDataFolder(const Path& data_dir, const StorageSettings& storage);

// Follows a takeover whose database may lack the old server's last runs.
absl::Status SkipIdsOfOldServer(const Path& data_dir, const StorageSettings& storage);

// kFailedPrecondition unless the folder has a database, and the secrets.key that goes with it.
absl::Status CheckDatabaseAndSecretsKey(const Path& data_dir);

// Has the database remember the key files. Call it once they have been made and the loop has
// started.
absl::Status RecordKeyFiles(const Path& data_dir, Readers& readers, Loop& loop);

// Lets the next start go on without `file`, which is the database, the recovery file or a key.
absl::Status AcceptLoss(const Path& data_dir, const std::string& file);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_STARTUP_H_
