#include "server/maintenance/bucket_ownership.h"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/maintenance/recovery_file.h"
#include "server/maintenance/replica.h"
#include "server/maintenance/startup.h"

namespace buildml::server {
namespace {

std::string NewFolderId() { return RandomHex(16) + "\n"; }

// kFailedPrecondition if another folder owns the bucket. Claims the bucket if it has no owner.
absl::Status CheckOwner(const s3::Bucket& bucket, const std::string& folder_id) {
  const absl::StatusOr<std::string> owner = bucket.Get(kOwnerKey);
  if (absl::IsNotFound(owner.status())) return bucket.Put(kOwnerKey, folder_id);
  if (!owner.ok() || *owner == folder_id) return owner.status();
  return absl::FailedPreconditionError(absl::StrCat(
      bucket.name(), IsLease(*owner) ? " belongs to servers that have the `failover` setting"
                                     : " belongs to another server's data folder"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<BucketOwnership>> BucketOwnership::Claim(
    const Path& data_dir, const StorageSettings& settings) {
  if (!settings.s3) return nullptr;
  std::unique_ptr<BucketOwnership> ownership(new BucketOwnership(*settings.s3, settings.interval));
  ASSIGN_OR_RETURN(ownership->folder_id_, ClaimBucket(ownership->bucket_, data_dir));
  ownership->task_.Start(settings.interval, [self = ownership.get()] { return self->Watch(); });
  return ownership;
}

std::unique_ptr<BucketOwnership> BucketOwnership::UnderLease(const StorageSettings& settings) {
  return std::unique_ptr<BucketOwnership>(new BucketOwnership(*settings.s3, settings.interval));
}

absl::Status BucketOwnership::Check() const {
  return folder_id_.empty() ? absl::OkStatus() : CheckOwner(bucket_, folder_id_);
}

absl::Duration BucketOwnership::Watch() {
  const absl::Status status = Check();
  if (absl::IsFailedPrecondition(status)) {
    LogError("another server has taken over ", bucket_.name(), "; this one is stopping");
    kill(getpid(), SIGTERM);
    return absl::InfiniteDuration();
  }
  failures_.Note(status);
  return interval_;
}

absl::StatusOr<std::string> ClaimBucket(const s3::Bucket& bucket, const Path& data_dir) {
  const Path file = data_dir / kFolderIdFile;
  const bool is_first = !Exists(file);
  if (is_first) RETURN_IF_ERROR(WriteFileDurably(file, NewFolderId()));
  ASSIGN_OR_RETURN(std::string folder_id, ReadFile(file));
  const absl::Status status = CheckOwner(bucket, folder_id);
  // An unreachable bucket is an error only at the first claim, when the settings may be wrong. A
  // later outage must not keep the server down.
  if (status.ok() || (absl::IsUnavailable(status) && !is_first)) return folder_id;
  if (is_first) RETURN_IF_ERROR(RemoveTree(file));
  if (!absl::IsFailedPrecondition(status)) return Annotate(status, "cannot use the bucket");
  return absl::FailedPreconditionError(
      absl::StrCat(status.message(), "; give this one a prefix of its own or, if it is to replace ",
                   "that server, run buildd-ml once with --take-over"));
}

absl::Status TakeOver(const Path& data_dir, const StorageSettings& settings,
                      const std::function<absl::Status()>& claimed) {
  if (!settings.s3) {
    return absl::InvalidArgumentError("--take-over needs a --config that has storage.s3");
  }
  RETURN_IF_ERROR(Annotate(CheckDatabaseAndSecretsKey(data_dir), "cannot take over"));
  const absl::StatusOr<Fd> lock = LockFile(data_dir / kDataLockFile);
  RETURN_IF_ERROR(Annotate(lock.status(), "cannot take over in a folder that is in use"));
  ASSIGN_OR_RETURN(const Vault vault, Vault::Open(data_dir / kSecretsKeyFile));
  const s3::Bucket bucket(*settings.s3);
  Replica replica(data_dir, bucket, vault, [] { return false; });
  if (settings.replicate) RETURN_IF_ERROR(replica.CheckKey());

  // Changes the bucket's owner first, to shut out the old server. The folder's id file is written
  // last, so that no server can start here with files missing and then delete the bucket's copies.
  const std::string folder_id = NewFolderId();
  RETURN_IF_ERROR(bucket.Put(kOwnerKey, folder_id));
  RETURN_IF_ERROR(claimed());
  if (settings.replicate) {
    ASSIGN_OR_RETURN(const int64_t files, replica.Fetch());
    RETURN_IF_ERROR(FetchLaterRecoveryFile(bucket, data_dir));
    LogInfo("fetched ", Count(files, "file"), ": keys, git mirrors and logs");
  }
  RETURN_IF_ERROR(WriteFileDurably(data_dir / kFolderIdFile, folder_id));
  LogInfo(data_dir.string(), " now owns ", bucket.name(), "; start the server as usual");
  return absl::OkStatus();
}

}  // namespace buildml::server
