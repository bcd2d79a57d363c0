#include "server/failover/file_follower.h"

#include <fcntl.h>
#include <unistd.h>

#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/parallel.h"
#include "common/base/paths.h"
#include "server/maintenance/recovery_file.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/retention_state.h"
#include "server/storage/db/searches.h"

namespace buildml::server::failover {
namespace {

constexpr size_t kFetchesAtOnce = 16;
constexpr int64_t kRecentExecutions = 5000;
constexpr absl::Duration kRecentLogsBudget = absl::Seconds(3);

// -1 if there is no such file.
int64_t SizeOnDisk(const Path& file) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file, error);
  return error ? -1 : static_cast<int64_t>(size);
}

// Whether a file is deleted when the bucket has no copy of it. A token's file would bring a revoked
// token back. Files that the server does not know may be the operator's, and stay.
bool GoesWithItsCopy(const std::string& path) { return IsMirrorPath(path) || IsAccessPath(path); }

// The paths, in the data folder, of an attempt's log and of its times.
std::vector<std::string> LogFilesOf(const std::string& attempt_id) {
  const LogStore logs("logs");
  return {logs.TimesPathOf(attempt_id), logs.PathOf(attempt_id)};
}

}  // namespace

FileFollower::FileFollower(Folder& folder, const s3::Settings& bucket, Vault vault,
                           std::function<bool()> cancelled)
    : folder_(folder),
      data_dir_(folder.data_dir()),
      bucket_(bucket),
      vault_(std::move(vault)),
      cancelled_(std::move(cancelled)),
      replica_(data_dir_, bucket_, vault_, cancelled_) {}

absl::Status FileFollower::Fetch(const std::string& path, bool replace) const {
  const Path file = data_dir_ / path;
  // Git would take a stray file in a mirror for a ref.
  const Path parent = IsMirrorPath(path) ? data_dir_ / "git/scratch" : file.parent_path();
  const Path partial = parent / (RandomHex(8) + ".tmp");
  RETURN_IF_ERROR(MakeDirectories(parent));
  const mode_t mode = IsMirrorPath(path) || IsLogPath(path) ? 0644 : 0600;
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(partial, O_WRONLY | O_CREAT | O_EXCL, mode));
  const absl::Cleanup remove = [&partial] { unlink(partial.c_str()); };
  const absl::Status read = replica_.ReadCopy(path, [&](absl::string_view piece) {
    return cancelled_() ? absl::CancelledError("cancelled") : WriteAll(fd.get(), piece);
  });
  if (!read.ok()) return absl::IsNotFound(read) ? absl::OkStatus() : read;
  RETURN_IF_ERROR(MakeDirectories(file.parent_path()));
  if (!replace) {
    const bool is_there = link(partial.c_str(), file.c_str()) == 0 || errno == EEXIST;
    return is_there ? absl::OkStatus() : ErrnoError("cannot write " + file.string());
  }
  // A ref can take the name of a folder of refs that have been deleted.
  if (std::error_code ignored; is_directory(file, ignored)) RETURN_IF_ERROR(RemoveTree(file));
  return Rename(partial, file);
}

absl::Status FileFollower::ListFiles(std::map<std::string, s3::Object>& objects) const {
  const std::string prefix = ReplicaKey("");
  bool has_reached_logs = false;
  const auto note = [&](const s3::Object& object) {
    const std::string path = object.key.substr(prefix.size());
    if (IsLogPath(path) && !std::exchange(has_reached_logs, true)) return absl::OutOfRangeError("");
    // An empty git object is an upload that broke off, and git would take it for damage.
    const bool is_broken = object.size == 0 && IsGitObjectPath(path);
    if (!IsLogPath(path) && IsContainedPath(path) && !is_broken) objects[path] = object;
    return cancelled_() ? absl::CancelledError("cancelled") : absl::OkStatus();
  };
  const absl::Status status = bucket_.List(prefix, note);
  // The logs, of which there can be millions, are skipped: "0" is the character after "/".
  return has_reached_logs && absl::IsOutOfRange(status)
             ? bucket_.List(prefix, note, ReplicaKey("logs0"))
             : status;
}

absl::Status FileFollower::UpdateFiles() {
  std::map<std::string, s3::Object> objects;
  RETURN_IF_ERROR(ListFiles(objects));
  // The recovery files go with a database, and are fetched when there is one.
  for (const char* name : {kRecoveryFile, kLastIdsFile, kSecretsKeyFile}) objects.erase(name);
  RETURN_IF_ERROR(WalkDataFolder(data_dir_, false, [&](const FolderEntry& entry) {
    const bool goes =
        !entry.is_folder && GoesWithItsCopy(entry.path) && !objects.contains(entry.path);
    return goes ? RemoveTree(data_dir_ / entry.path) : absl::OkStatus();
  }));
  std::erase_if(etags_, [&objects](const auto& known) { return !objects.contains(known.first); });

  std::vector<std::string> changed;
  for (const auto& [path, object] : objects) {
    const int64_t size = SizeOnDisk(data_dir_ / path);
    const bool is_current = IsGitObjectPath(path)
                                ? size == object.size
                                : size >= 0 && !object.etag.empty() && etags_[path] == object.etag;
    if (!is_current) changed.push_back(path);
  }
  // An ETag is forgotten first, since the copy that is fetched may be later than the one listed.
  for (const std::string& path : changed) etags_.erase(path);
  RETURN_IF_ERROR(InParallel(changed.size(), kFetchesAtOnce,
                             [&](size_t index) { return Fetch(changed[index], true); }));
  for (const std::string& path : changed) {
    if (!IsGitObjectPath(path)) etags_[path] = objects[path].etag;
  }
  return absl::OkStatus();
}

absl::Status FileFollower::FinishFiles() {
  RETURN_IF_ERROR(UpdateFiles());
  RETURN_IF_ERROR(FetchLaterRecoveryFile(bucket_, data_dir_));
  return FinishFetchedFolder(data_dir_);
}

absl::Status FileFollower::FetchLogs(
    const std::function<bool(const std::string&, int64_t)>& is_wanted, bool replace) const {
  constexpr size_t kBatch = 1000;
  std::vector<std::string> paths;
  const auto fetch_batch = [&] {
    const std::vector<std::string> batch = std::exchange(paths, {});
    return InParallel(batch.size(), kFetchesAtOnce,
                      [&](size_t index) { return Fetch(batch[index], replace); });
  };
  const size_t skipped = ReplicaKey("").size();
  RETURN_IF_ERROR(bucket_.List(ReplicaKey("logs/"), [&](const s3::Object& object) {
    if (cancelled_()) return absl::CancelledError("cancelled");
    std::string path = object.key.substr(skipped);
    if (IsContainedPath(path) && is_wanted(path, object.size)) paths.push_back(std::move(path));
    return paths.size() < kBatch ? absl::OkStatus() : fetch_batch();
  }));
  return fetch_batch();
}

absl::Status FileFollower::UpdateLogs() {
  // Hashes take a tenth of the paths' memory, and a collision only keeps a file.
  const std::hash<std::string> hash;
  absl::flat_hash_set<size_t> listed;
  RETURN_IF_ERROR(FetchLogs(
      [&](const std::string& path, int64_t size) {
        listed.insert(hash(path));
        return SizeOnDisk(data_dir_ / path) < size;
      },
      true));
  // After this server's own term, a log that the bucket lacks may be the only one there is.
  const std::string set_aside = folder_.state().set_aside;
  RETURN_IF_ERROR(WalkDataFolder(data_dir_, true, [&](const FolderEntry& entry) -> absl::Status {
    if (cancelled_()) return absl::CancelledError("cancelled");
    if (entry.is_folder || !IsLogPath(entry.path) || listed.contains(hash(entry.path))) {
      return absl::OkStatus();
    }
    if (!set_aside.empty()) {
      const Path kept = folder_.SetAsidePath(set_aside) / entry.path;
      RETURN_IF_ERROR(MakeDirectories(kept.parent_path()));
      if (std::error_code error;
          !copy_file(data_dir_ / entry.path, kept,
                     std::filesystem::copy_options::overwrite_existing, error)) {
        return absl::InternalError(
            absl::StrCat("cannot write ", kept.string(), ": ", error.message()));
      }
    }
    return RemoveTree(data_dir_ / entry.path);
  }));
  if (set_aside.empty()) return absl::OkStatus();
  return folder_.Change([](FolderState& state) { state.set_aside.clear(); });
}

// An agent deletes a log that the bucket has whole, and reports the result later. This has no time
// limit, since a log that may still grow cannot be fetched once agents are served.
absl::Status FileFollower::FetchUnendedLogs() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> ids,
                   Readers(data_dir_ / kDatabaseFile).Get(ListUnendedAttemptIds));
  return InParallel(ids.size(), kFetchesAtOnce, [&](size_t index) -> absl::Status {
    const std::vector<std::string> paths = LogFilesOf(ids[index]);
    const absl::StatusOr<s3::Object> copy = bucket_.Head(ReplicaKey(paths.back()));
    if (!copy.ok()) return absl::IsNotFound(copy.status()) ? absl::OkStatus() : copy.status();
    if (copy->size <= SizeOnDisk(data_dir_ / paths.back())) return absl::OkStatus();
    for (const std::string& path : paths) RETURN_IF_ERROR(Fetch(path, true));
    return absl::OkStatus();
  });
}

absl::Status FileFollower::FetchRecentLogs() {
  RETURN_IF_ERROR(FetchUnendedLogs());
  const absl::Time deadline = SteadyNow() + kRecentLogsBudget;
  ASSIGN_OR_RETURN(const std::vector<LogSize> logs,
                   Readers(data_dir_ / kDatabaseFile).Get(ListRecentLogs, kRecentExecutions));
  return InParallel(logs.size(), kFetchesAtOnce, [&](size_t index) -> absl::Status {
    const LogSize& log = logs[index];
    const std::vector<std::string> paths = LogFilesOf(log.attempt_id);
    if (log.bytes == 0 || SizeOnDisk(data_dir_ / paths.back()) >= log.bytes)
      return absl::OkStatus();
    // A log that is too short goes in any case, so that FetchMissingLogs makes up for it.
    for (const std::string& path : paths) {
      RETURN_IF_ERROR(SteadyNow() < deadline ? Fetch(path, true) : RemoveTree(data_dir_ / path));
    }
    return absl::OkStatus();
  });
}

absl::Status FileFollower::FetchMissingLogs() {
  Readers readers(data_dir_ / kDatabaseFile);
  // FetchUnendedLogs has got these, and agents may now be adding to them.
  ASSIGN_OR_RETURN(const std::vector<std::string> running, readers.Get(ListUnendedAttemptIds));
  absl::flat_hash_set<std::string> left_out(running.begin(), running.end());
  for (int64_t before = INT64_MAX; !cancelled_();) {
    ASSIGN_OR_RETURN(const std::vector<QueuedFile> page, readers.Get(ListExpiredLogs, before));
    if (page.empty()) break;
    before = page.back().id;
    for (const QueuedFile& log : page) {
      RETURN_IF_ERROR(LogStore(data_dir_ / "logs").Remove(log.name));
      left_out.insert(log.name);
    }
  }
  return FetchLogs(
      [&](const std::string& path, int64_t /*size*/) {
        return !left_out.contains(Path(path).stem().string()) && !Exists(data_dir_ / path);
      },
      false);
}

}  // namespace buildml::server::failover
