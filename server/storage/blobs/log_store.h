// Attempts' logs on disk, as bytes with offsets, and the times of their lines in a file beside
// each.

#ifndef SERVER_STORAGE_BLOBS_LOG_STORE_H_
#define SERVER_STORAGE_BLOBS_LOG_STORE_H_

#include <array>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/api/log_times.h"
#include "common/base/file.h"

namespace buildml::server {

// Thread-safe. A log that was never written is empty.
class LogStore {
 public:
  explicit LogStore(Path root) : root_(std::move(root)) {}

  // Has an Append with `sync` copy the log to the bucket too. Call it before any Append.
  using Copier = std::function<absl::Status(const std::string& attempt_id)>;
  void CopyWith(Copier copier) { copier_ = std::move(copier); }

  // Adds the part of `bytes` that is past the log's end, unless that would leave a gap, and
  // their `times`. Returns the log's size. kResourceExhausted: the disk is full, or nearly.
  absl::StatusOr<int64_t> Append(const std::string& attempt_id, int64_t offset,
                                 absl::string_view bytes, bool sync, const LogTimes& times = {});
  int64_t Size(const std::string& attempt_id) const;
  absl::StatusOr<std::string> Read(const std::string& attempt_id, int64_t offset,
                                   size_t most) const;
  // As ReadLogTimes.
  int64_t ReadTimes(const std::string& attempt_id, int64_t start, int64_t end,
                    LogTimes& times) const;
  absl::Status Remove(const std::string& attempt_id) const;
  Path PathOf(const std::string& attempt_id) const;
  Path TimesPathOf(const std::string& attempt_id) const;

 private:
  const Path root_;
  Copier copier_;
  // Each guards the files of the attempts whose ids hash to it, since an Append that is retried can
  // overlap with its first try.
  std::array<absl::Mutex, 64> append_locks_;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_BLOBS_LOG_STORE_H_
