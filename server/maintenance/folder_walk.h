// Which files of a live data folder a copy needs, and in what order.

#ifndef SERVER_MAINTENANCE_FOLDER_WALK_H_
#define SERVER_MAINTENANCE_FOLDER_WALK_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace buildml::server {

// The file with a random id that tells this data folder from every other, even a restored copy.
inline constexpr char kFolderIdFile[] = "folder-id";
// The folder of what belongs to one server of a failover group, and so is in no copy.
inline constexpr char kFailoverFolder[] = "failover";

struct FolderEntry {
  // Relative to the data folder.
  std::string path;
  bool is_folder = false;
  mode_t mode = 0;
  int64_t size = 0;
  absl::Time changed;
};

// A visitor returns kNotFound for a file that has gone, which is no error.
using EntryVisitor = std::function<absl::Status(const FolderEntry&)>;

// Visits everything but the database, the artifacts, the compiler cache's entries and temporary
// files, so a new kind of file is included by default. The order puts a ref before the objects that
// it needs, so a copy made in this order has sound git mirrors even while git is changing them.
absl::Status WalkDataFolder(const Path& data_dir, bool with_logs, const EntryVisitor& visit);

// WalkDataFolder for the files and folders below `prefix` whose paths are `wanted`. `prefix` is
// empty, or a folder's path and a slash.
absl::Status WalkPartOfDataFolder(const Path& data_dir, const std::string& prefix,
                                  const std::function<bool(const std::string&)>& wanted,
                                  const EntryVisitor& visit);

inline bool IsLogPath(const std::string& path) { return path.starts_with("logs/"); }
inline bool IsMirrorPath(const std::string& path) { return path.starts_with("git/"); }
// Whether `path` is, or leads to, a small file that gives or withdraws trust: a token's file, the
// mark of an attempt in which a shell was opened, or an unfinished eviction of compiled units.
bool IsAccessPath(const std::string& path);
// Whether `path` is under git/MIRROR/objects.
bool IsGitObjectPath(const std::string& path);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_FOLDER_WALK_H_
