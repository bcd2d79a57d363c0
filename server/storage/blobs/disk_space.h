// Keeping the server's disk from filling to the last byte.

#ifndef SERVER_STORAGE_BLOBS_DISK_SPACE_H_
#define SERVER_STORAGE_BLOBS_DISK_SPACE_H_

#include <optional>

#include "absl/status/status.h"
#include "common/base/file.h"

namespace buildml::server {

// The space that each kind of write must leave free. Artifacts stop first, then logs and new runs,
// so that the database can still record a result, a cancellation or a pruning.
inline constexpr Bytes kLeftByArtifacts = MiB(32);
inline constexpr Bytes kLeftByRuns = MiB(8);

struct DiskSpace {
  Bytes total;
  Bytes free;
};

// The space on the folder's file system; nullopt if the file system does not say.
std::optional<DiskSpace> SpaceAt(const Path& folder);

// kResourceExhausted unless `wanted` fits with `reserve` to spare.
absl::Status CheckRoom(const Path& folder, Bytes wanted, Bytes reserve);
// kResourceExhausted if the disk is too full to take on more work.
absl::Status CheckRoomForRuns(const Path& data_dir);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_BLOBS_DISK_SPACE_H_
