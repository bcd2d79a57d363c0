#include "server/maintenance/replica.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/data_folder.h"
#include "common/base/parallel.h"
#include "common/base/paths.h"

namespace buildml::server {
namespace {

constexpr absl::string_view kFilesPrefix = "files/";
constexpr size_t kCopiesAtOnce = 8;
// How far the bucket's clock may be from ours, and a file's time from the moment of its change.
constexpr absl::Duration kBucketClockSlack = absl::Minutes(15);
constexpr absl::Duration kFileClockSlack = absl::Milliseconds(50);
// A prefix for each file's content before sealing, since the vault takes no value under four bytes.
constexpr absl::string_view kSealedMark = "file";
constexpr Bytes kLargestSealed = KiB(60);

// Logs only grow and git objects never change, so their size says whether a copy is current.
bool IsAppendOnly(const std::string& path) { return IsLogPath(path) || IsGitObjectPath(path); }
// Whether a file's copy is encrypted. The recovery file's is not: it holds only rows of the
// database, whose secrets are sealed already.
bool IsSealed(const std::string& path) {
  return !IsLogPath(path) && !IsMirrorPath(path) && path != kRecoveryFile;
}

v1::Secret SecretFor(const std::string& path) {
  v1::Secret secret;
  secret.set_name("FILE");
  secret.set_repository(":" + path);  // No repository has such a name.
  return secret;
}

// Repairs the mirrors fetched from the bucket: makes the empty folders that git needs and a bucket
// cannot hold, and deletes any mirror that was only half copied.
absl::Status CompleteMirrors(const Path& folder) {
  RETURN_IF_ERROR(MakeDirectories(folder));
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const Path& mirror = entry->path();
    if (!Exists(mirror / "HEAD") || !Exists(mirror / "config")) {
      RETURN_IF_ERROR(RemoveTree(mirror));
      continue;
    }
    RETURN_IF_ERROR(MakeDirectories(mirror / "refs"));
    RETURN_IF_ERROR(MakeDirectories(mirror / "objects"));
  }
  if (!error) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cannot list ", folder.string(), ": ", error.message()));
}

}  // namespace

std::string ReplicaKey(const std::string& path) { return absl::StrCat(kFilesPrefix, path); }

struct Replica::Changes {
  std::set<std::string> present;
  std::vector<std::string> large;
  // Paths and contents of the files that can change, such as refs. They are read before the git
  // objects are listed, and sent after them.
  std::vector<std::pair<std::string, std::string>> small;
  // A fault with one file, which does not hold up the others.
  absl::Status fault;
};

absl::Status Replica::Load() {
  if (loaded_) return absl::OkStatus();
  RETURN_IF_ERROR(bucket_.List(std::string(kFilesPrefix), [this](const s3::Object& object) {
    const std::string path = object.key.substr(kFilesPrefix.size());
    if (IsContainedPath(path)) Record(path, {object.size, object.modified - kBucketClockSlack});
    return absl::OkStatus();
  }));
  loaded_ = true;
  return absl::OkStatus();
}

void Replica::Record(const std::string& path, const Copy& copy) {
  const absl::MutexLock lock(&mutex_);
  copies_[path] = copy;
}

void Replica::Forget(const std::string& path) {
  const absl::MutexLock lock(&mutex_);
  copies_.erase(path);
}

std::optional<Replica::Copy> Replica::FindCopy(const std::string& path) const {
  const absl::MutexLock lock(&mutex_);
  const auto found = copies_.find(path);
  return found == copies_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> Replica::CopiedPaths(
    absl::FunctionRef<bool(const std::string&)> wanted) const {
  const absl::MutexLock lock(&mutex_);
  std::vector<std::string> paths;
  for (const auto& [path, copy] : copies_) {
    if (wanted(path)) paths.push_back(path);
  }
  return paths;
}

bool Replica::IsCurrent(const FolderEntry& entry) const {
  const std::optional<Copy> copy = FindCopy(entry.path);
  if (!copy) return false;
  return IsAppendOnly(entry.path) ? copy->size == entry.size : entry.changed < copy->as_of;
}

absl::Status Replica::Consider(const FolderEntry& entry, Changes& changes) const {
  if (entry.is_folder) return absl::OkStatus();
  if (IsCurrent(entry)) {
    changes.present.insert(entry.path);
    return absl::OkStatus();
  }
  if (IsAppendOnly(entry.path)) {
    changes.large.push_back(entry.path);
  } else {
    absl::StatusOr<std::string> content =
        ReadFile(data_dir_ / entry.path, IsSealed(entry.path) ? kLargestSealed : GiB(1));
    if (absl::IsNotFound(content.status())) return content.status();
    changes.fault.Update(content.status());
    if (content.ok()) changes.small.emplace_back(entry.path, *std::move(content));
  }
  changes.present.insert(entry.path);
  return absl::OkStatus();
}

absl::Status Replica::SendLarge(const std::string& path) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(data_dir_ / path, O_RDONLY));
  ASSIGN_OR_RETURN(const int64_t size, FileSize(fd.get()));
  RETURN_IF_ERROR(bucket_.PutFile(ReplicaKey(path), fd.get(), size, cancelled_));
  Record(path, {.size = size});
  return absl::OkStatus();
}

absl::Status Replica::SendSmall(const std::string& path, const std::string& content,
                                absl::Time as_of) {
  SealedSecret body = {.sealed = content};
  if (IsSealed(path)) {
    ASSIGN_OR_RETURN(body, vault_.Seal(SecretFor(path), absl::StrCat(kSealedMark, content)));
  }
  RETURN_IF_ERROR(bucket_.Put(ReplicaKey(path), body.sealed));
  Record(path, {.as_of = as_of});
  return absl::OkStatus();
}

absl::Status Replica::SendLogs(const std::vector<std::string>& paths) {
  return InParallel(paths.size(), kCopiesAtOnce, [&](size_t index) {
    const absl::Status status = SendLarge(paths[index]);
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  });
}

absl::Status Replica::Update(const ExpiredLogs& expired) {
  const bool with_logs = expired != nullptr;
  RETURN_IF_ERROR(Load());
  const absl::Time as_of = absl::Now() - kFileClockSlack;
  Changes changes;
  RETURN_IF_ERROR(WalkDataFolder(
      data_dir_, with_logs, [&](const FolderEntry& entry) { return Consider(entry, changes); }));
  // Sends objects before refs. If git has packed an object away meanwhile, the error ends this
  // round, so no ref is sent without its objects.
  RETURN_IF_ERROR(InParallel(changes.large.size(), kCopiesAtOnce,
                             [&](size_t index) { return SendLarge(changes.large[index]); }));
  RETURN_IF_ERROR(InParallel(changes.small.size(), kCopiesAtOnce, [&](size_t index) {
    if (cancelled_()) return absl::CancelledError("cancelled");
    const auto& [path, content] = changes.small[index];
    const absl::Status sent = SendSmall(path, content, as_of);
    const absl::MutexLock lock(&mutex_);
    changes.fault.Update(sent);
    return absl::OkStatus();
  }));
  const std::vector<std::string> absent = CopiedPaths([&](const std::string& path) {
    return (with_logs || !IsLogPath(path)) && !changes.present.contains(path);
  });
  std::set<std::string> absent_logs;
  for (const std::string& path : absent) {
    if (IsLogPath(path)) absent_logs.insert(path);
  }
  std::set<std::string> expired_logs;
  if (!absent_logs.empty()) {
    ASSIGN_OR_RETURN(expired_logs, expired(absent_logs));
  }
  for (const std::string& path : absent) {
    if (cancelled_()) break;
    // A log's copy is deleted only if retention removed the log. Otherwise the log was lost from
    // this folder or was never in it, and the bucket has its only copy.
    if (!IsLogPath(path) || expired_logs.contains(path)) {
      RETURN_IF_ERROR(bucket_.Delete(ReplicaKey(path)));
    }
    Forget(path);
  }
  return changes.fault;
}

absl::StatusOr<std::string> Replica::GetSealed(const std::string& path) const {
  ASSIGN_OR_RETURN(std::string sealed, bucket_.Get(ReplicaKey(path)));
  const absl::StatusOr<std::string> text = vault_.Unseal({SecretFor(path), std::move(sealed)});
  if (text.ok()) return text->substr(kSealedMark.size());
  return absl::FailedPreconditionError(
      absl::StrCat(bucket_.name(), ReplicaKey(path), " was not sealed with this secrets.key"));
}

absl::Status Replica::CheckKey() const {
  absl::Status status = GetSealed(kSecretsKeyFile).status();
  if (!absl::IsNotFound(status)) return status;
  return absl::FailedPreconditionError(absl::StrCat(
      bucket_.name(), " has no copy of a data folder; to take over without one, turn `replicate` ",
      "off for this step"));
}

absl::Status Replica::FetchFile(const std::string& path) const {
  const Path file = data_dir_ / path;
  RETURN_IF_ERROR(MakeDirectories(file.parent_path()));
  if (IsSealed(path)) {
    ASSIGN_OR_RETURN(const std::string content, GetSealed(path));
    return WriteFileDurably(file, content, 0600);
  }
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, error));
  if (!error && IsAppendOnly(path) && size >= FindCopy(path)->size) return absl::OkStatus();
  RETURN_IF_ERROR(RemoveTree(file));
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(file, O_WRONLY | O_CREAT | O_EXCL));
  return bucket_.Stream(ReplicaKey(path),
                        [&fd](absl::string_view piece) { return WriteAll(fd.get(), piece); });
}

absl::StatusOr<int64_t> Replica::Fetch() {
  RETURN_IF_ERROR(Load());
  const std::vector<std::string> paths =
      CopiedPaths([](const std::string& path) { return path != kRecoveryFile; });
  RETURN_IF_ERROR(InParallel(paths.size(), kCopiesAtOnce,
                             [&](size_t index) { return FetchFile(paths[index]); }));
  RETURN_IF_ERROR(CompleteMirrors(data_dir_ / "git"));
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(data_dir_, O_RDONLY | O_DIRECTORY));
  if (syncfs(folder.get()) != 0) return ErrnoError("cannot write to disk");
  return std::ssize(paths);
}

}  // namespace buildml::server
