#include "server/storage/blobs/log_store.h"

#include <fcntl.h>

#include "common/base/digest.h"
#include "common/base/status.h"
#include "server/storage/blobs/disk_space.h"

namespace buildml::server {

Path LogStore::PathOf(const std::string& attempt_id) const {
  return root_ / attempt_id.substr(0, 2) / (attempt_id + ".log");
}

Path LogStore::TimesPathOf(const std::string& attempt_id) const {
  return PathOf(attempt_id).replace_extension(".times");
}

absl::StatusOr<int64_t> LogStore::Append(const std::string& attempt_id, int64_t offset,
                                         absl::string_view bytes, bool sync,
                                         const LogTimes& times) {
  if (!IsHex(attempt_id, 32) || offset < 0) {
    return absl::InvalidArgumentError("the attempt id or the offset is malformed");
  }
  const Path path = PathOf(attempt_id);
  absl::ReleasableMutexLock lock(
      &append_locks_[std::hash<std::string>()(attempt_id) % append_locks_.size()]);
  int64_t size = Size(attempt_id);
  if (size == 0 && bytes.empty()) return size;
  if (size == 0) RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(path, O_WRONLY | O_CREAT | O_APPEND));
  if (offset <= size && size - offset < std::ssize(bytes)) {
    bytes.remove_prefix(size - offset);
    RETURN_IF_ERROR(CheckRoom(root_, Bytes(std::ssize(bytes)), kLeftByRuns));
    // The times are written first, so that a reader finds them with their bytes.
    RETURN_IF_ERROR(
        Annotate(AppendLogTimes(TimesPathOf(attempt_id), times, size + std::ssize(bytes)),
                 "the server's log store"));
    RETURN_IF_ERROR(Annotate(WriteAll(fd.get(), bytes), "the server's log store"));
    size += std::ssize(bytes);
  }
  lock.Release();
  if (sync) {
    RETURN_IF_ERROR(SyncFile(fd.get()));
    if (const absl::StatusOr<Fd> kept = OpenFile(TimesPathOf(attempt_id), O_RDONLY); kept.ok()) {
      RETURN_IF_ERROR(SyncFile(kept->get()));
    }
    RETURN_IF_ERROR(SyncDirectory(path.parent_path()));
    RETURN_IF_ERROR(SyncDirectory(root_));
    if (copier_ != nullptr && offset <= size) RETURN_IF_ERROR(copier_(attempt_id));
  }
  return size;
}

int64_t LogStore::Size(const std::string& attempt_id) const {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(PathOf(attempt_id), error);
  return error ? 0 : static_cast<int64_t>(size);
}

absl::StatusOr<std::string> LogStore::Read(const std::string& attempt_id, int64_t offset,
                                           size_t most) const {
  const absl::StatusOr<Fd> fd = OpenFile(PathOf(attempt_id), O_RDONLY);
  if (absl::IsNotFound(fd.status())) return "";
  RETURN_IF_ERROR(fd.status());
  return ReadAt(fd->get(), offset, most);
}

int64_t LogStore::ReadTimes(const std::string& attempt_id, int64_t start, int64_t end,
                            LogTimes& times) const {
  return ReadLogTimes(TimesPathOf(attempt_id), start, end, times);
}

absl::Status LogStore::Remove(const std::string& attempt_id) const {
  RETURN_IF_ERROR(RemoveTree(TimesPathOf(attempt_id)));
  return RemoveTree(PathOf(attempt_id));
}

}  // namespace buildml::server
