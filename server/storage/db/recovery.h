// The database's side of recovery: its version, the keys that it was used with, and the rows of
// the recovery file. maintenance/startup.h decides when each function is called.

#ifndef SERVER_STORAGE_DB_RECOVERY_H_
#define SERVER_STORAGE_DB_RECOVERY_H_

#include <map>
#include <string>
#include <vector>

#include "server/storage/db/readers.h"

namespace buildml::server {

// The row of `database_version`, which a database and its recovery file both have.
struct DatabaseVersion {
  std::string id;
  int64_t serial = 0;
  bool saved = false;
};

absl::StatusOr<DatabaseVersion> ReadDatabaseVersion(Database& database);

// What a database says about the files that must be in its folder. It is read before migrating, so
// it works with any format.
struct Expectations {
  // Zero for a database that is missing or empty.
  int64_t format = 0;
  DatabaseVersion version;
  // Digests by file name, as in `key_files`.
  std::map<std::string, std::string> keys;
};

absl::StatusOr<Expectations> QueryExpectations(Database& database);

// Keeps the blob of every build's output, since any may have been published after the database was
// copied.
absl::Status SetAsideOutputs(Database& database);

// Records that a recovery file has been written for this database.
absl::Status MarkRecoveryFileSaved(Database& database);

// Writes the recovery file of the database at `live` to the new file `copy`.
absl::Status WriteRecoveryCopy(const Path& live, const Path& copy);

// Attaches a recovery file to this connection, for TokensRevokedSince and RestoreFromRecoveryFile.
absl::Status AttachRecoveryFile(Database& database, const Path& file);

// The hashes of the database's tokens that the attached recovery file lacks.
absl::StatusOr<std::vector<std::string>> TokensRevokedSince(Database& database);

// Makes the database agree with the attached recovery file, whose serial is `serial`, in a
// transaction of its own.
absl::Status RestoreFromRecoveryFile(Database& database, int64_t serial);

absl::StatusOr<std::vector<std::string>> AllTokenHashes(Database& database);

// Puts a restored database that has no recovery file into service, in a transaction of its own.
absl::Status RestoreWithoutRecoveryFile(Database& database, bool revoke_tokens, bool has_bucket);

// Gives a new database a lost one's id and the lowest serial, so that the lost one's recovery file
// counts as newer and is applied to it.
absl::Status AdoptDatabaseId(Database& database, const std::string& id);

// These three change `key_files`, which has each key file's digest by its name. An empty digest
// matches any key.
absl::Status SaveKeyFile(Database& database, const std::string& name, const std::string& digest);

absl::Status AddKeyFileIfNew(Database& database, const std::string& name,
                             const std::string& digest);

absl::Status DeleteKeyFile(Database& database, const std::string& name);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_RECOVERY_H_
