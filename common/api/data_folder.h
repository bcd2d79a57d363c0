// Names in the server's data folder that `admin restore` knows too.

#ifndef COMMON_API_DATA_FOLDER_H_
#define COMMON_API_DATA_FOLDER_H_

namespace buildml {

inline constexpr char kDatabaseFile[] = "buildml.db";
inline constexpr char kDataLockFile[] = "lock";
// Copies of the database from before each upgrade.
inline constexpr char kUpgradeBackups[] = "backups";
// There from the start of a restore to its end. No server starts while it is.
inline constexpr char kRestoreMarker[] = "restore-unfinished";

}  // namespace buildml

#endif  // COMMON_API_DATA_FOLDER_H_
