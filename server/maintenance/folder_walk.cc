#include "server/maintenance/folder_walk.h"

#include <sys/stat.h>

#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/status.h"

namespace buildml::server {
namespace {

// A file's rank from RankOf, and its name. Sorting these gives the order of the walk.
using Ranked = std::pair<int, std::string>;

// The order in which a folder's entries are walked, lowest first. Git moves loose refs to
// packed-refs and loose objects to objects/pack, adding before it removes, so reading the source of
// each move first misses nothing.
int RankOf(const std::string& name) {
  if (name == "refs") return 0;
  return name == "objects" || name == "pack" ? 2 : 1;
}

bool IsLeftOut(const std::string& path, const std::string& name) {
  if (IsGitObjectPath(path)) {
    // Git's unfinished files, and its caches that could name objects newer than the copy.
    return name.starts_with("tmp_") || name.starts_with(".tmp") || name == "info" ||
           name == "multi-pack-index" || name.ends_with(".lock");
  }
  if (IsMirrorPath(path)) {
    return path == "git/scratch" || path.starts_with("git/buildml-") || name.ends_with(".lock");
  }
  if (path.starts_with("compile/")) return !IsAccessPath(path);
  if (path != name) return name.ends_with(".tmp");
  // Matching any name that contains the database's also leaves out Litestream's folder. "agent" is
  // where the `dev` command keeps its agent.
  return absl::StrContains(name, kDatabaseFile) || name.ends_with(".tmp") ||
         name == kDataLockFile || name == kFolderIdFile || name == kUpgradeBackups ||
         name == kRestoredMarker || name == "endpoints.json" || name == "blobs" ||
         name == "outbox" || name == "agent" || name == kFailoverFolder || name == "lost+found";
}

class Walker {
 public:
  Walker(const Path& data_dir, const std::function<bool(const std::string&)>& wanted,
         const EntryVisitor& visit)
      : data_dir_(data_dir), wanted_(wanted), visit_(visit) {}

  // `prefix` is empty, or a folder's path and a slash.
  absl::Status Walk(const std::string& prefix) const {
    std::set<Ranked> seen;
    // Lists the folder again if a file vanished, since its content may have moved to a new file, as
    // when git repacks.
    for (bool vanished = true; std::exchange(vanished, false);) {
      ASSIGN_OR_RETURN(const std::set<Ranked> names, List(prefix));
      for (const Ranked& ranked : names) {
        const std::string path = prefix + ranked.second;
        if (!seen.insert(ranked).second || IsLeftOut(path, ranked.second)) continue;
        if (!wanted_(path)) continue;
        absl::Status status = Visit(path);
        if (!status.ok() && !absl::IsNotFound(status)) return status;
        vanished = vanished || !status.ok();
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::set<Ranked>> List(const std::string& prefix) const {
    std::set<Ranked> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(data_dir_ / prefix, error), end;
         !error && entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename();
      names.emplace(RankOf(name), name);
    }
    if (!error) return names;
    errno = error.value();
    return ErrnoError(absl::StrCat("cannot list ", (data_dir_ / prefix).string()));
  }

  // Links are followed, since an admin may have put the logs or a certificate elsewhere.
  absl::Status Visit(const std::string& path) const {
    struct stat info = {};
    if (stat((data_dir_ / path).c_str(), &info) != 0) return ErrnoError("cannot read " + path);
    const bool is_folder = S_ISDIR(info.st_mode);
    if (!is_folder && !S_ISREG(info.st_mode)) return absl::OkStatus();
    RETURN_IF_ERROR(visit_({path, is_folder, info.st_mode & ACCESSPERMS, info.st_size,
                            absl::TimeFromTimespec(info.st_ctim)}));
    return is_folder ? Walk(path + "/") : absl::OkStatus();
  }

  const Path& data_dir_;
  const std::function<bool(const std::string&)>& wanted_;
  const EntryVisitor& visit_;
};

}  // namespace

absl::Status WalkDataFolder(const Path& data_dir, bool with_logs, const EntryVisitor& visit) {
  const auto wanted = [with_logs](const std::string& path) { return with_logs || path != "logs"; };
  return WalkPartOfDataFolder(data_dir, "", wanted, visit);
}

absl::Status WalkPartOfDataFolder(const Path& data_dir, const std::string& prefix,
                                  const std::function<bool(const std::string&)>& wanted,
                                  const EntryVisitor& visit) {
  return Walker(data_dir, wanted, visit).Walk(prefix);
}

bool IsAccessPath(const std::string& path) {
  const auto is_under = [folder = path + "/"](const char* top) { return folder.starts_with(top); };
  return absl::c_linear_search(kTokenFiles, path) || is_under("entered/") || path == "compile" ||
         is_under("compile/evictions/");
}

bool IsGitObjectPath(const std::string& path) {
  if (!IsMirrorPath(path)) return false;
  const size_t after_mirror = path.find('/', path.find('/') + 1);
  return after_mirror != std::string::npos && path.substr(after_mirror).starts_with("/objects/");
}

}  // namespace buildml::server
