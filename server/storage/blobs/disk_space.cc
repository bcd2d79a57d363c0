#include "server/storage/blobs/disk_space.h"

#include "absl/strings/str_cat.h"

namespace buildml::server {

std::optional<DiskSpace> SpaceAt(const Path& folder) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0) return std::nullopt;
  return DiskSpace{Bytes(static_cast<int64_t>(space.capacity)),
                   Bytes(static_cast<int64_t>(space.available))};
}

absl::Status CheckRoom(const Path& folder, Bytes wanted, Bytes reserve) {
  const std::optional<DiskSpace> space = SpaceAt(folder);
  if (!space || wanted <= space->free - reserve) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the server's disk has no room for ", FormatBytes(wanted), ": ", FormatBytes(space->free),
      " is free, and ", FormatBytes(reserve), " is kept for its database"));
}

absl::Status CheckRoomForRuns(const Path& data_dir) {
  const std::optional<DiskSpace> space = SpaceAt(data_dir);
  if (!space || space->free >= kLeftByRuns) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the server's disk is full, with ", FormatBytes(space->free),
                   " free; it takes new runs again once ", FormatBytes(kLeftByRuns), " is free"));
}

}  // namespace buildml::server
