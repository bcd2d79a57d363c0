#include "client/backup/restore.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

using RestoreProgress = std::function<absl::Status(Bytes)>;

absl::Status RestoreFile(const Path& from, const Path& to, const ManifestEntry& entry,
                         BackupSize& size, const RestoreProgress& progress) {
  const absl::StatusOr<Fd> source = OpenFile(from, O_RDONLY);
  RETURN_IF_ERROR(Annotate(source.status(), "the backup is incomplete"));
  RETURN_IF_ERROR(MakeDirectories(to.parent_path()));
  ASSIGN_OR_RETURN(const Fd target, OpenFile(to, O_WRONLY | O_CREAT | O_EXCL, entry.mode));
  Sha256 hash;
  RETURN_IF_ERROR(StreamFile(source->get(), 0, [&](absl::string_view piece) -> absl::Status {
    hash.Update(piece);
    RETURN_IF_ERROR(Annotate(WriteAll(target.get(), piece), to.string()));
    return progress(size.bytes += Bytes(std::ssize(piece)));
  }));
  ++size.files;
  if (hash.Finish() == entry.sha256) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the backup is damaged: ", Printable(entry.path), " is not as it was written"));
}

// When run as root, gives everything in `folder` to the folder's owner, since root may restore into
// a folder that was made for the server's own account.
absl::Status GiveToFolderOwner(const Path& folder) {
  struct stat owner = {};
  if (geteuid() != 0 || stat(folder.c_str(), &owner) != 0 || owner.st_uid == 0) {
    return absl::OkStatus();
  }
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (lchown(entry->path().c_str(), owner.st_uid, owner.st_gid) == 0) continue;
    return ErrnoError(absl::StrCat("cannot change the owner of ", entry->path().string()));
  }
  if (!error) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cannot list ", folder.string(), ": ", error.message()));
}

absl::Status CheckRestoreOptions(const Path& backup, const RestoreOptions& options) {
  const Path& previous = options.previous;
  if (previous.empty()) return absl::OkStatus();
  if (options.keep_tokens) {
    return absl::InvalidArgumentError("give only one of --previous and --keep-tokens");
  }
  if (!Exists(previous / kRecoveryFile)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--previous: ", previous.string(), " has no ", kRecoveryFile));
  }
  ASSIGN_OR_RETURN(const std::string key, ReadFile(backup / kBackupData / kSecretsKeyFile));
  // A missing key file counts as a match: losing the key is one reason to restore.
  if (ReadFile(previous / kSecretsKeyFile).value_or(key) == key) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--previous: ", previous.string(), " has another ", kSecretsKeyFile,
                   " than the backup, so it is not the same server's"));
}

absl::Status CopyIfPresent(const Path& from, const Path& to) {
  if (!Exists(from)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string content, ReadFile(from, GiB(1)));
  return WriteFile(to, content, 0600);
}

// Writes the marker and token files that tell the server which tokens to keep. The server revokes
// the others at its next start, since only it reads the database.
absl::Status PrepareTokens(const Path& data_dir, const RestoreOptions& options) {
  RETURN_IF_ERROR(WriteFile(data_dir / kRestoredMarker, options.keep_tokens ? kKeepTokens : ""));
  if (options.keep_tokens) return absl::OkStatus();
  for (const char* const name : kTokenFiles) RETURN_IF_ERROR(RemoveTree(data_dir / name));
  if (options.previous.empty()) return absl::OkStatus();
  for (const char* const name : kTokenFiles) {
    RETURN_IF_ERROR(CopyIfPresent(options.previous / name, data_dir / name));
  }
  RETURN_IF_ERROR(CopyIfPresent(options.previous / kLastIdsFile, data_dir / kLastIdsFile));
  return CopyIfPresent(options.previous / kRecoveryFile, data_dir / kRecoveryFile);
}

absl::StatusOr<BackupSize> RestoreEntries(const std::vector<ManifestEntry>& entries,
                                          const Path& backup, const Path& data_dir,
                                          const RestoreOptions& options,
                                          const RestoreProgress& progress) {
  BackupSize size;
  RETURN_IF_ERROR(WriteFileDurably(data_dir / kRestoreMarker, ""));
  for (const ManifestEntry& entry : entries) {
    const Path to = data_dir / entry.path;
    RETURN_IF_ERROR(entry.sha256.empty() ? MakeDirectories(to, entry.mode | S_IRWXU)
                                         : RestoreFile(backup / kBackupData / entry.path, to, entry,
                                                       size, progress));
  }
  RETURN_IF_ERROR(PrepareTokens(data_dir, options));
  RETURN_IF_ERROR(GiveToFolderOwner(data_dir));
  RETURN_IF_ERROR(SyncFileSystem(data_dir));
  RETURN_IF_ERROR(RemoveTree(data_dir / kRestoreMarker));
  RETURN_IF_ERROR(SyncDirectory(data_dir));
  return size;
}

}  // namespace

absl::StatusOr<BackupSize> RestoreBackup(const Path& backup, const Path& data_dir,
                                         const RestoreOptions& options,
                                         const RestoreProgress& progress) {
  ASSIGN_OR_RETURN(const std::vector<ManifestEntry> entries, ReadManifest(backup));
  RETURN_IF_ERROR(CheckRestoreOptions(backup, options));
  const Path lock_file = data_dir / kDataLockFile;
  if (Exists(lock_file) && absl::IsAlreadyExists(LockFile(lock_file).status())) {
    return absl::InvalidArgumentError(
        absl::StrCat("a server is using ", data_dir.string(),
                     "; restore into a new folder, and switch to that"));
  }
  RETURN_IF_ERROR(ClaimEmptyFolder(data_dir));
  ASSIGN_OR_RETURN(const Fd lock, LockFile(lock_file));
  // Tries to make the folder private. That may fail if another account owns it, as with a volume's
  // top folder; the files have their own modes either way.
  std::error_code ignored;
  std::filesystem::permissions(data_dir, std::filesystem::perms::owner_all, ignored);
  absl::StatusOr<BackupSize> size = RestoreEntries(entries, backup, data_dir, options, progress);
  if (!size.ok()) EmptyFolder(data_dir);
  return size;
}

}  // namespace buildml::client
