#include "server/maintenance/backup.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
#include "server/maintenance/folder_walk.h"
#include "server/storage/blobs/disk_space.h"
#include "server/storage/db/kept_blobs.h"
#include "server/storage/db/upkeep.h"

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

absl::Status SendBlob(BlobStore& blobs, const std::string& sha256, const BackupSink& send) {
  RETURN_IF_ERROR(SendEntry("blobs/" + BlobPath(sha256), 0644, false, send));
  absl::Status status =
      blobs.Read(sha256, 0, [&send](absl::string_view piece) { return SendData(piece, send); });
  if (status.ok()) return SendDigest(sha256, send);
  if (!absl::IsNotFound(status) && !absl::IsDataLoss(status)) return status;
  v1::BackupResponse message;
  message.set_left_out(absl::StrCat("the artifact ", sha256,
                                    absl::IsNotFound(status) ? " is missing" : " was damaged"));
  return send(message);
}

}  // namespace

absl::Status BackupSender::SendDataFolder(const v1::BackupRequest& request,
                                          const BackupSink& send) {
  // The database is first, because a row is written only after the files that it names.
  ASSIGN_OR_RETURN(const TempDir scratch, mirrors_.Scratch());
  const Path copy = scratch.path() / kDatabaseFile;
  RETURN_IF_ERROR(CopyDatabase(readers_.path(), copy, [&copy](Bytes size) {
    return Annotate(CheckRoom(copy.parent_path(), size, kLeftByRuns), "cannot copy the database");
  }));
  RETURN_IF_ERROR(SendFile(copy, kDatabaseFile, 0600, send));
  RETURN_IF_ERROR(WalkDataFolder(data_dir_, true, [&](const FolderEntry& entry) {
    // The recovery file is left out, since a restore would trust this old copy as the latest list
    // of tokens. An old file of last ids would say no more than the database.
    if (entry.path == kRecoveryFile || entry.path == kLastIdsFile) return absl::OkStatus();
    if (entry.path == "compile" || entry.path.starts_with("compile/")) return absl::OkStatus();
    if (entry.is_folder) return SendEntry(entry.path, entry.mode, true, send);
    return SendFile(data_dir_ / entry.path, entry.path, entry.mode, send);
  }));
  Readers snapshot(copy);
  const bool skip_bucket = request.skip_bucket() && has_bucket_;
  return ForEachKeptBlob(snapshot, [&](const KeptBlob& blob) {
    if (skip_bucket && !blobs_.IsOnDisk(blob.sha256)) return absl::OkStatus();
    return SendBlob(blobs_, blob.sha256, send);
  });
}

absl::Status BackupSender::Send(const v1::BackupRequest& request, const BackupSink& send) {
  // Pauses retention, so that the files that the copied database names last until they are sent.
  return retention_.PauseFor([&] { return SendDataFolder(request, send); });
}

}  // namespace buildml::server
