#include "server/failover/folder.h"

#include <sys/stat.h>

#include <set>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "server/access/policy/vault.h"
#include "server/credentials/json_fields.h"
#include "server/maintenance/folder_walk.h"

namespace buildml::server::failover {
namespace {

constexpr char kStateFile[] = "state.json";
constexpr char kHandedOver[] = "handed-over";

std::string FormatState(const FolderState& state) {
  return absl::StrFormat(R"({"id": "%s", "mark": %d, "term": %d, "handed_over": %d, )"
                         R"("lacks_logs": %d, "set_aside": "%s", "bucket": "%s"})"
                         "\n",
                         state.id, state.mark, state.term, state.is_handed_over, state.lacks_logs,
                         state.set_aside, state.bucket);
}

absl::StatusOr<FolderState> ReadState(const Path& file) {
  if (!Exists(file)) return FolderState();
  ASSIGN_OR_RETURN(const std::string json, ReadFile(file, KiB(64)));
  credentials::JsonFields fields = credentials::ParseJsonFields(json);
  FolderState state = {.id = fields["id"],
                       .is_handed_over = fields["handed_over"] == "1",
                       .lacks_logs = fields["lacks_logs"] == "1",
                       .set_aside = fields["set_aside"],
                       .bucket = fields["bucket"]};
  if (absl::SimpleAtoi(fields["mark"], &state.mark) &&
      absl::SimpleAtoi(fields["term"], &state.term)) {
    return state;
  }
  return absl::FailedPreconditionError(file.string() + " is damaged; delete it");
}

// Without the boot's id the place is random, so a restart waits for the lease as a standby does.
absl::StatusOr<std::string> PlaceOf(const Fd& lock) {
  struct stat info = {};
  if (fstat(lock.get(), &info) != 0) return ErrnoError("cannot read the data folder's lock");
  const std::string boot = ReadFile("/proc/sys/kernel/random/boot_id").value_or(RandomHex(16));
  return Sha256Hex(absl::StrCat(boot, " ", info.st_dev, " ", info.st_ino)).substr(0, 32);
}

// Oldest first.
std::set<Path> ListSetAside(const Path& parent) {
  std::set<Path> folders;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with("term-")) folders.insert(entry->path());
  }
  return folders;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> Folder::Open(const Path& data_dir) {
  const Path path = data_dir / kFailoverFolder;
  RETURN_IF_ERROR(MakeDirectories(data_dir, 0700));
  RETURN_IF_ERROR(MakeDirectories(path, 0700));
  absl::StatusOr<Fd> lock = LockFile(path / kDataLockFile);
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::AlreadyExistsError(absl::StrCat("another server is using ", data_dir.string()));
  }
  RETURN_IF_ERROR(lock.status());
  ASSIGN_OR_RETURN(std::string place, PlaceOf(*lock));
  ASSIGN_OR_RETURN(FolderState state, ReadState(path / kStateFile));
  return std::unique_ptr<Folder>(
      new Folder(data_dir, *std::move(lock), std::move(place), std::move(state)));
}

absl::Status Folder::Forget(const Path& data_dir) {
  return RemoveTree(data_dir / kFailoverFolder / kStateFile);
}

absl::Status Folder::CheckBucket(const Path& data_dir, const std::string& bucket) {
  ASSIGN_OR_RETURN(const FolderState state, ReadState(data_dir / kFailoverFolder / kStateFile));
  if (state.bucket.empty() || state.bucket == bucket) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "storage.s3 names ", bucket, ", but this data folder has been used with ", state.bucket,
      ". To move, stop every server, copy the objects, run buildd-ml once with --take-over in the "
      "holder's folder, and leave only secrets.key in the standbys'"));
}

Folder::Folder(const Path& data_dir, Fd lock, std::string place, FolderState state)
    : data_dir_(data_dir),
      path_(data_dir / kFailoverFolder),
      lock_(std::move(lock)),
      place_(std::move(place)),
      state_(std::move(state)) {}

bool Folder::HasDatabase() const { return Exists(data_dir_ / kDatabaseFile); }

absl::StatusOr<std::string> Folder::KeyFingerprint() const {
  if (!Exists(data_dir_ / kSecretsKeyFile)) return "";
  ASSIGN_OR_RETURN(const Vault vault, Vault::Open(data_dir_ / kSecretsKeyFile));
  return vault.Sign("the key of a failover lease").substr(0, 32);
}

FolderState Folder::state() const {
  const absl::MutexLock lock(&mutex_);
  return state_;
}

absl::Status Folder::Change(absl::FunctionRef<void(FolderState&)> change) {
  const absl::MutexLock lock(&mutex_);
  FolderState next = state_;
  change(next);
  RETURN_IF_ERROR(WriteFileDurably(path_ / kStateFile, FormatState(next), 0600));
  state_ = std::move(next);
  return absl::OkStatus();
}

absl::Status Folder::SetAsideDatabase() {
  const FolderState old = state();
  const bool has_database = HasDatabase();
  // An empty id means that an earlier call has chosen the name, and was interrupted.
  const bool is_resumed = old.id.empty() && !old.set_aside.empty() &&
                          !Exists(SetAsidePath(old.set_aside) / kDatabaseFile);
  std::string name = old.set_aside;
  if (has_database && !is_resumed) {
    name =
        old.is_handed_over ? kHandedOver : absl::StrFormat("term-%010d-%s", old.term, RandomHex(2));
    RETURN_IF_ERROR(RemoveTree(SetAsidePath(name)));
  }
  RETURN_IF_ERROR(Change([&name](FolderState& next) {
    next.id.clear();
    next.set_aside = name;
  }));
  const Path target = SetAsidePath(name);
  if (has_database) RETURN_IF_ERROR(MakeDirectories(target));
  // The database goes last, so that a call which is interrupted is made again.
  const std::string database = kDatabaseFile;
  for (const std::string& file :
       std::vector<std::string>{database + "-wal", database + "-shm", kRecoveryFile, kLastIdsFile,
                                kSigningKeyFile, kRestoredMarker, database}) {
    if (!Exists(data_dir_ / file)) continue;
    RETURN_IF_ERROR(has_database ? Rename(data_dir_ / file, target / file)
                                 : RemoveTree(data_dir_ / file));
  }
  RETURN_IF_ERROR(SyncDirectory(data_dir_));
  if (!has_database) return absl::OkStatus();
  RETURN_IF_ERROR(SyncDirectory(target));
  if (name == kHandedOver) {
    LogInfo("another server has gone on from this folder's database, which is now in ",
            target.string());
    return absl::OkStatus();
  }
  LogWarning("another server has taken over since this one held term ", old.term,
             ". This folder's database may have changes that the bucket never got, and has been "
             "set aside in ",
             target.string());
  std::set<Path> others = ListSetAside(target.parent_path());
  others.erase(target);
  for (; others.size() >= kMostSetAside; others.erase(others.begin())) {
    LogWarning("deleting ", others.begin()->string(), ", since only ", kMostSetAside, " are kept");
    RETURN_IF_ERROR(RemoveTree(*others.begin()));
  }
  return absl::OkStatus();
}

int64_t Folder::CountSetAside() const { return std::ssize(ListSetAside(SetAsidePath(""))); }

}  // namespace buildml::server::failover
