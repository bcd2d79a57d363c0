#include "server/maintenance/recovery_file.h"

#include "absl/time/clock.h"
#include "common/api/data_folder.h"
#include "common/base/log.h"
#include "server/maintenance/replica.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kRecoveryFileInterval = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::optional<DatabaseVersion>> ReadRecoveryVersion(const Path& file) {
  if (!Exists(file)) return std::nullopt;
  return Readers(file).Get(ReadDatabaseVersion);
}

absl::Status FetchLaterRecoveryFile(const s3::Bucket& bucket, const Path& data_dir) {
  std::string content;
  const absl::Status fetched =
      bucket.Stream(ReplicaKey(kRecoveryFile), [&content](absl::string_view piece) {
        content.append(piece.data(), piece.size());
        return absl::OkStatus();
      });
  if (!fetched.ok()) return absl::IsNotFound(fetched) ? absl::OkStatus() : fetched;
  ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create());
  RETURN_IF_ERROR(WriteFile(scratch.path() / kRecoveryFile, content, 0600));
  ASSIGN_OR_RETURN(const auto theirs, ReadRecoveryVersion(scratch.path() / kRecoveryFile));
  ASSIGN_OR_RETURN(const auto ours, ReadRecoveryVersion(data_dir / kRecoveryFile));
  if (ours && (ours->id != theirs->id || ours->serial >= theirs->serial)) return absl::OkStatus();
  return WriteFileDurably(data_dir / kRecoveryFile, content, 0600);
}

RecoveryFileWriter::RecoveryFileWriter(const Path& data_dir, Readers& readers, Loop& loop,
                                       Mirrors& mirrors, Notifier& notifier)
    : file_(data_dir / kRecoveryFile),
      readers_(readers),
      loop_(loop),
      mirrors_(mirrors),
      last_ids_(data_dir, readers, mirrors),
      worker_(notifier, {kRecoveryFile}) {
  if (const auto found = ReadRecoveryVersion(file_); found.ok() && *found) {
    written_serial_ = (*found)->serial;
  }
  Flush();
  worker_.Start("write the recovery file", [this]() -> absl::StatusOr<absl::Time> {
    RETURN_IF_ERROR(WriteIfChanged());
    return absl::Now() + kRecoveryFileInterval;
  });
}

RecoveryFileWriter::~RecoveryFileWriter() {
  worker_.Stop();
  Flush();
}

void RecoveryFileWriter::Flush() {
  const absl::Status status = WriteIfChanged();
  if (!status.ok()) LogWarning("cannot write the recovery file: ", status.message());
}

absl::Status RecoveryFileWriter::WriteIfChanged() {
  const absl::MutexLock lock(&mutex_);

  ASSIGN_OR_RETURN(const DatabaseVersion version, readers_.Get(ReadDatabaseVersion));
  if (written_serial_ != version.serial || !Exists(file_)) {
    ASSIGN_OR_RETURN(const TempDir scratch, mirrors_.Scratch());
    RETURN_IF_ERROR(WriteRecoveryCopy(readers_.path(), scratch.path() / kRecoveryFile));
    ASSIGN_OR_RETURN(const std::string content, ReadFile(scratch.path() / kRecoveryFile, GiB(1)));
    RETURN_IF_ERROR(WriteFileDurably(file_, content, 0600));
    written_serial_ = version.serial;
  }
  if (!version.saved) {
    RETURN_IF_ERROR(
        loop_.Call([](LoopContext& ctx) { return MarkRecoveryFileSaved(ctx.database); }));
  }
  return last_ids_.WriteIfChanged();
}

}  // namespace buildml::server
