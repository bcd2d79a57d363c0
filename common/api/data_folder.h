// Names in the server's data folder that `admin restore` knows too.

#ifndef COMMON_API_DATA_FOLDER_H_
#define COMMON_API_DATA_FOLDER_H_

namespace buildml {

inline constexpr char kDatabaseFile[] = "buildml.db";
inline constexpr char kDataLockFile[] = "lock";
// Copies of the database from before each upgrade.
inline constexpr char kUpgradeBackups[] = "backups";
// A file that exists while a restore is under way. The server refuses to start if it exists.
inline constexpr char kRestoreMarker[] = "restore-unfinished";
// A file that exists from a restore until the server's next start. That start must not trust the
// database's tokens unless the file holds kKeepTokens.
inline constexpr char kRestoredMarker[] = "restored";
inline constexpr char kKeepTokens[] = "keep tokens\n";
// The latest tokens and other rights, for when the database is put back to an older one.
inline constexpr char kRecoveryFile[] = "recovery.db";
// The highest ids that have been given out, for the same case.
inline constexpr char kLastIdsFile[] = "last-ids.db";
inline constexpr char kSecretsKeyFile[] = "secrets.key";
inline constexpr char kSigningKeyFile[] = "provenance.key";
inline constexpr const char* kTokenFiles[] = {"admin.token", "agent.token"};

}  // namespace buildml

#endif  // COMMON_API_DATA_FOLDER_H_
