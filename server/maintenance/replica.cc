#include "server/maintenance/replica.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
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
bool IsRecoveryPath(const std::string& path) {
  return path == kRecoveryFile || path == kLastIdsFile;
}
// Whether a file's copy is encrypted. The recovery files' are not: they hold only rows of the
// database, whose secrets are sealed already.
bool IsSealed(const std::string& path) {
  return !IsLogPath(path) && !IsMirrorPath(path) && !IsRecoveryPath(path);
}

// The names of the parts. That of the logs or of a mirror is its folder's path and a slash.
constexpr char kLogsPart[] = "logs/";
constexpr char kAccessPart[] = "access";
constexpr char kRecoveryPart[] = "recovery";
constexpr char kOtherPart[] = "other";

// The part that a file or a folder belongs to.
std::string PartOf(const std::string& path) {
  const size_t slash = path.find('/');
  if (path.substr(0, slash) == "logs") return kLogsPart;
  if (IsAccessPath(path)) return kAccessPart;
  if (IsRecoveryPath(path)) return kRecoveryPart;
  if (!IsMirrorPath(path)) return kOtherPart;
  const std::string name = path.substr(slash + 1, path.find('/', slash + 1) - slash - 1);
  return IsHex(name, name.size()) ? absl::StrCat("git/", name, "/") : kOtherPart;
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

absl::Status Replica::Load(const std::string& prefix,
                           absl::FunctionRef<bool(const std::string&)> wanted) {
  return bucket_.List(ReplicaKey(prefix), [&](const s3::Object& object) {
    const std::string path = object.key.substr(kFilesPrefix.size());
    if (!IsContainedPath(path)) return absl::OkStatus();
    const std::string part = PartOf(path);
    const absl::MutexLock lock(&mutex_);
    std::map<std::string, Copy>& copies = copies_[part];
    // What has been sent since the listing began is known better.
    if (wanted(part))
      copies.try_emplace(path, Copy{object.size, object.modified - kBucketClockSlack});
    return absl::OkStatus();
  });
}

// The small parts are simply sent once, so that they need not wait for a listing.
absl::Status Replica::LoadPartOnce(const std::string& part) {
  if (const absl::MutexLock lock(&mutex_); loaded_parts_.contains(part)) return absl::OkStatus();
  if (IsMirrorPath(part)) {
    RETURN_IF_ERROR(Load(part, [](const std::string&) { return true; }));
  } else if (part == kLogsPart) {
    // A mirror is listed only under its own lock, or an object that it has just deleted could
    // count as being there.
    RETURN_IF_ERROR(Load("", [](const std::string& other) { return !IsMirrorPath(other); }));
  } else if (part == kAccessPart) {
    // The bucket may have a token's file that the folder no longer has.
    for (const char* const name : kTokenFiles) Record(name, {.as_of = absl::InfinitePast()});
  }
  const absl::MutexLock lock(&mutex_);
  loaded_parts_.insert(part);
  return absl::OkStatus();
}

void Replica::Record(const std::string& path, const Copy& copy) {
  const absl::MutexLock lock(&mutex_);
  copies_[PartOf(path)][path] = copy;
}

void Replica::Forget(const std::string& path) {
  const absl::MutexLock lock(&mutex_);
  copies_[PartOf(path)].erase(path);
}

std::optional<Replica::Copy> Replica::FindCopy(const std::string& path) const {
  const absl::MutexLock lock(&mutex_);
  const auto part = copies_.find(PartOf(path));
  if (part == copies_.end()) return std::nullopt;
  const auto found = part->second.find(path);
  return found == part->second.end() ? std::nullopt : std::optional(found->second);
}

bool Replica::IsCurrent(const FolderEntry& entry) const {
  const std::optional<Copy> copy = FindCopy(entry.path);
  if (!copy) return false;
  // After a takeover the folder may have only the start of a log, which must not replace the whole.
  if (IsLogPath(entry.path)) return copy->size >= entry.size;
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
  return locks_.With(path, cancelled_, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Fd fd, OpenFile(data_dir_ / path, O_RDONLY));
    ASSIGN_OR_RETURN(const int64_t size, FileSize(fd.get()));
    if (IsCurrent({.path = path, .size = size})) return absl::OkStatus();
    RETURN_IF_ERROR(bucket_.PutFile(ReplicaKey(path), fd.get(), size, cancelled_));
    Record(path, {.size = size});
    return absl::OkStatus();
  });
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

absl::Status Replica::UpdateAccessFiles() { return UpdatePart(kAccessPart, nullptr, nullptr); }

absl::Status Replica::UpdateRecoveryFiles(const std::function<absl::Status()>& catch_up) {
  return UpdatePart(kRecoveryPart, catch_up, nullptr);
}

absl::Status Replica::UpdateMirror(const std::string& mirror) {
  return UpdatePart(absl::StrCat("git/", mirror, "/"), nullptr, nullptr);
}

absl::Status Replica::UpdateLogs(const ExpiredLogs& expired) {
  return UpdatePart(kLogsPart, nullptr, expired);
}

absl::Status Replica::UpdateFolder() {
  ASSIGN_OR_RETURN(const std::set<std::string> mirrors, ListMirrorParts());
  std::vector<std::string> parts = {kAccessPart, kOtherPart};
  parts.insert(parts.end(), mirrors.begin(), mirrors.end());
  absl::Status first_failure;
  for (const std::string& part : parts) {
    absl::Status status = UpdatePart(part, nullptr, nullptr);
    if (absl::IsUnavailable(status) || absl::IsCancelled(status)) return status;
    first_failure.Update(status);
  }
  return first_failure;
}

absl::StatusOr<std::set<std::string>> Replica::ListMirrorParts() const {
  std::set<std::string> parts;
  const auto note = [&parts](const std::string& path) {
    if (std::string part = PartOf(path); IsMirrorPath(part)) parts.insert(std::move(part));
    return false;
  };
  RETURN_IF_ERROR(WalkPartOfDataFolder(data_dir_, "git/", note, nullptr));
  const absl::MutexLock lock(&mutex_);
  for (const auto& [part, copies] : copies_) {
    if (IsMirrorPath(part) && (!copies.empty() || !loaded_parts_.contains(part)))
      parts.insert(part);
  }
  return parts;
}

absl::Status Replica::UpdatePart(const std::string& part,
                                 const std::function<absl::Status()>& catch_up,
                                 const ExpiredLogs& expired) {
  return locks_.With(part, cancelled_, [&]() -> absl::Status {
    RETURN_IF_ERROR(LoadPartOnce(part));
    const absl::Time as_of = absl::Now() - kFileClockSlack;
    Changes changes;
    const std::string prefix = part.ends_with('/') ? part : "";
    if (prefix.empty() || Exists(data_dir_ / prefix)) {
      RETURN_IF_ERROR(WalkPartOfDataFolder(
          data_dir_, prefix, [&part](const std::string& path) { return PartOf(path) == part; },
          [&](const FolderEntry& entry) { return Consider(entry, changes); }));
    }
    if (catch_up != nullptr && !changes.small.empty()) RETURN_IF_ERROR(catch_up());
    RETURN_IF_ERROR(SendChanges(changes, as_of));
    // A ref that has gone may be in a packed-refs that was not sent.
    if (absl::IsUnavailable(changes.fault)) return changes.fault;
    // The bucket's recovery files may be the only ones, until this folder's have been written.
    if (part != kRecoveryPart) RETURN_IF_ERROR(DeleteAbsent(part, changes, expired));
    return changes.fault;
  });
}

absl::Status Replica::SendChanges(Changes& changes, absl::Time as_of) {
  // Sends objects before refs. If git has packed an object away meanwhile, the error ends this
  // round, so no ref is sent without its objects.
  RETURN_IF_ERROR(InParallel(changes.large.size(), kCopiesAtOnce,
                             [&](size_t index) { return SendLarge(changes.large[index]); }));
  return InParallel(changes.small.size(), kCopiesAtOnce, [&](size_t index) {
    if (cancelled_()) return absl::CancelledError("cancelled");
    const auto& [path, content] = changes.small[index];
    const absl::Status sent = SendSmall(path, content, as_of);
    const absl::MutexLock lock(&mutex_);
    changes.fault.Update(sent);
    return absl::OkStatus();
  });
}

absl::Status Replica::DeleteAbsent(const std::string& part, const Changes& changes,
                                   const ExpiredLogs& expired) {
  std::set<std::string> absent;
  {
    const absl::MutexLock lock(&mutex_);
    for (const auto& [path, copy] : copies_[part]) {
      if (!changes.present.contains(path)) absent.insert(path);
    }
  }
  // A log may have been written and sent since the walk.
  if (part == kLogsPart) {
    std::erase_if(absent, [this](const std::string& path) { return Exists(data_dir_ / path); });
  }
  // A log's copy is deleted only if retention removed the log. Otherwise the log was lost from
  // this folder or was never in it, and the bucket has its only copy.
  std::set<std::string> gone = absent;
  if (part == kLogsPart && !absent.empty()) {
    ASSIGN_OR_RETURN(gone, expired(absent));
  }
  for (const std::string& path : absent) {
    if (cancelled_()) return absl::CancelledError("cancelled");
    if (gone.contains(path)) RETURN_IF_ERROR(bucket_.Delete(ReplicaKey(path)));
    Forget(path);
  }
  return absl::OkStatus();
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
  // An empty git object is an upload that broke off, and git would take it for damage.
  if (IsGitObjectPath(path) && FindCopy(path)->size == 0) return absl::OkStatus();
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, error));
  if (!error && IsAppendOnly(path) && size >= FindCopy(path)->size) return absl::OkStatus();
  RETURN_IF_ERROR(RemoveTree(file));
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(file, O_WRONLY | O_CREAT | O_EXCL));
  return bucket_.Stream(ReplicaKey(path),
                        [&fd](absl::string_view piece) { return WriteAll(fd.get(), piece); });
}

absl::StatusOr<int64_t> Replica::Fetch() {
  RETURN_IF_ERROR(Load("", [](const std::string& part) { return part != kRecoveryPart; }));
  std::vector<std::string> paths;
  {
    const absl::MutexLock lock(&mutex_);
    for (const auto& [part, copies] : copies_) {
      for (const auto& [path, copy] : copies) paths.push_back(path);
    }
  }
  RETURN_IF_ERROR(InParallel(paths.size(), kCopiesAtOnce,
                             [&](size_t index) { return FetchFile(paths[index]); }));
  RETURN_IF_ERROR(FinishFetchedFolder(data_dir_));
  return std::ssize(paths);
}

absl::Status Replica::ReadCopy(const std::string& path, const ByteSink& sink) const {
  if (!IsSealed(path)) return bucket_.Stream(ReplicaKey(path), sink);
  ASSIGN_OR_RETURN(const std::string content, GetSealed(path));
  return sink(content);
}

absl::Status FinishFetchedFolder(const Path& data_dir) {
  RETURN_IF_ERROR(CompleteMirrors(data_dir / "git"));
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(data_dir, O_RDONLY | O_DIRECTORY));
  return syncfs(folder.get()) == 0 ? absl::OkStatus() : ErrnoError("cannot write to disk");
}

}  // namespace buildml::server
