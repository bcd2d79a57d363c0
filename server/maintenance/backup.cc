#include "server/maintenance/backup.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
#include "server/maintenance/folder_walk.h"
#include "server/maintenance/kept_blobs.h"
#include "server/storage/blobs/disk_space.h"

namespace buildml::server {
namespace {

absl::Status SendEntry(const std::string& path, mode_t mode, bool folder, const BackupSink& send) {
  v1::BackupResponse message;
  message.mutable_entry()->set_path(path);
  message.mutable_entry()->set_mode(mode);
  message.mutable_entry()->set_folder(folder);
  return send(message);
}

absl::Status SendData(absl::string_view bytes, const BackupSink& send) {
  v1::BackupResponse message;
  message.set_data(bytes.data(), bytes.size());
  return send(message);
}

absl::Status SendDigest(const std::string& sha256, const BackupSink& send) {
  v1::BackupResponse message;
  message.set_sha256(sha256);
  return send(message);
}

absl::Status SendFile(const Path& source, const std::string& path, mode_t mode,
                      const BackupSink& send) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(source, O_RDONLY));
  RETURN_IF_ERROR(SendEntry(path, mode, false, send));
  Sha256 hash;
  RETURN_IF_ERROR(StreamFile(fd.get(), 0, [&](absl::string_view piece) {
    hash.Update(piece);
    return SendData(piece, send);
  }));
  return SendDigest(hash.Finish(), send);
}

absl::Status SendBlob(Core& core, const std::string& sha256, const BackupSink& send) {
  RETURN_IF_ERROR(SendEntry("blobs/" + BlobPath(sha256), 0644, false, send));
  absl::Status status = core.blobs.Read(
      sha256, 0, [&send](absl::string_view piece) { return SendData(piece, send); });
  if (status.ok()) return SendDigest(sha256, send);
  if (!absl::IsNotFound(status) && !absl::IsDataLoss(status)) return status;
  v1::BackupResponse message;
  message.set_left_out(absl::StrCat("the artifact ", sha256,
                                    absl::IsNotFound(status) ? " is missing" : " was damaged"));
  return send(message);
}

absl::Status Snapshot(Core& core, const Path& copy) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Database> database,
                   Database::Open(core.readers.path(), Database::Access::kRead));
  ASSIGN_OR_RETURN(const int64_t size,
                   database->Int("SELECT page_count * page_size "
                                 "FROM pragma_page_count(), pragma_page_size()"));
  RETURN_IF_ERROR(Annotate(CheckRoom(copy.parent_path(), Bytes(size), kLeftByRuns),
                           "cannot copy the database"));
  return database->CopyTo(copy);
}

absl::Status SendDataFolder(Core& core, const v1::BackupRequest& request, const BackupSink& send) {
  // The database is first, because a row is written only after the files that it names.
  ASSIGN_OR_RETURN(const TempDir scratch, core.mirrors.Scratch());
  const Path copy = scratch.path() / kDatabaseFile;
  RETURN_IF_ERROR(Snapshot(core, copy));
  RETURN_IF_ERROR(SendFile(copy, kDatabaseFile, 0600, send));
  RETURN_IF_ERROR(WalkDataFolder(core.data_dir, true, [&](const FolderEntry& entry) {
    // A restore that found this copy would take it for the latest word on tokens.
    if (entry.path == kRecoveryFile) return absl::OkStatus();
    if (entry.is_folder) return SendEntry(entry.path, entry.mode, true, send);
    return SendFile(core.data_dir / entry.path, entry.path, entry.mode, send);
  }));
  Readers snapshot(copy);
  const bool skip_bucket = request.skip_bucket() && core.settings.storage.s3;
  return ForEachKeptBlob(snapshot, [&](const KeptBlob& blob) {
    if (skip_bucket && !core.blobs.IsOnDisk(blob.sha256)) return absl::OkStatus();
    return SendBlob(core, blob.sha256, send);
  });
}

}  // namespace

absl::Status SendBackup(Core& core, const v1::BackupRequest& request, const BackupSink& send) {
  // Whatever the copy of the database names must still be there when its turn comes.
  return core.retention.PauseFor([&] { return SendDataFolder(core, request, send); });
}

}  // namespace buildml::server
