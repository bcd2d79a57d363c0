// A backup on disk: the folder `data`, and `manifest`, which lists it and is written last.

#ifndef CLIENT_BACKUP_MANIFEST_H_
#define CLIENT_BACKUP_MANIFEST_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml::client {

inline constexpr char kBackupData[] = "data";
inline constexpr char kBackupManifest[] = "manifest";
inline constexpr char kManifestHeading[] = "buildml backup 1\n";
inline constexpr char kManifestEnding[] = "end\n";

struct ManifestEntry {
  std::string path;
  mode_t mode = 0;
  // The file's digest; empty for a folder.
  std::string sha256;
};

struct BackupSize {
  int64_t files = 0;
  Bytes bytes;
};

std::string ManifestLine(const ManifestEntry& entry);
// Reads the manifest of a backup. Every path in the result passes IsContainedPath.
absl::StatusOr<std::vector<ManifestEntry>> ReadManifest(const Path& backup);

// Makes a private folder, or takes one that is empty.
absl::Status ClaimEmptyFolder(const Path& folder);
// Removes everything in `folder` but lost+found, and ignores errors.
void EmptyFolder(const Path& folder);
// Waits for everything on the folder's file system to be written.
absl::Status SyncFileSystem(const Path& folder);

}  // namespace buildml::client

#endif  // CLIENT_BACKUP_MANIFEST_H_
