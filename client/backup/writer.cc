#include "client/backup/writer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

absl::Status OutOfOrder() { return absl::AbortedError("the server's backup is malformed"); }

}  // namespace

BackupWriter::~BackupWriter() {
  if (unfinished_) RemoveTree(folder_ / kBackupData).IgnoreError();
}

absl::Status BackupWriter::Start() {
  RETURN_IF_ERROR(ClaimEmptyFolder(folder_));
  // The data folder is private because it will hold the server's keys. If two backups go into one
  // folder, mkdir fails for the second.
  const Path data = folder_ / kBackupData;
  if (mkdir(data.c_str(), 0700) != 0) return ErrnoError("cannot make " + data.string());
  unfinished_ = true;
  return absl::OkStatus();
}

absl::Status BackupWriter::Take(const v1::BackupResponse& message) {
  if (message.has_entry() == open_.has_value()) return OutOfOrder();
  if (!open_) return Begin(message.entry());
  if (!message.has_data()) return End(message);
  open_->hash.Update(message.data());
  size_.bytes += Bytes(std::ssize(message.data()));
  return Annotate(WriteAll(open_->fd.get(), message.data()), folder_.string());
}

absl::Status BackupWriter::Begin(const v1::BackupEntry& entry) {
  if (!IsContainedPath(entry.path())) return OutOfOrder();
  const ManifestEntry listed = {entry.path(), entry.mode() & ACCESSPERMS};
  const Path path = PathOf(entry.path());
  if (entry.folder()) {
    manifest_ += ManifestLine(listed);
    return MakeDirectories(path);
  }
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  ASSIGN_OR_RETURN(Fd fd, OpenFile(path, O_WRONLY | O_CREAT | O_EXCL, listed.mode));
  open_ = OpenEntry{listed, std::move(fd), Sha256()};
  return absl::OkStatus();
}

absl::Status BackupWriter::End(const v1::BackupResponse& message) {
  if (!open_) return OutOfOrder();
  OpenEntry file = *std::exchange(open_, std::nullopt);
  if (message.has_left_out()) {
    left_out_.push_back(message.left_out());
    size_.bytes -= Bytes(FileSize(file.fd.get()).value_or(0));
    return RemoveTree(PathOf(file.entry.path));
  }
  file.entry.sha256 = file.hash.Finish();
  if (file.entry.sha256 != message.sha256()) {
    return absl::DataLossError(absl::StrCat(Printable(file.entry.path), " changed on its way"));
  }
  manifest_ += ManifestLine(file.entry);
  ++size_.files;
  return absl::OkStatus();
}

absl::Status BackupWriter::Finish() {
  if (open_ || size_.files == 0) return OutOfOrder();
  RETURN_IF_ERROR(SyncFileSystem(folder_));
  RETURN_IF_ERROR(WriteFileDurably(folder_ / kBackupManifest, manifest_ + kManifestEnding, 0600));
  unfinished_ = false;
  return absl::OkStatus();
}

}  // namespace buildml::client
