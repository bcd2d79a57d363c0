// Writing down the stream of AdminService.Backup.

#ifndef CLIENT_BACKUP_WRITER_H_
#define CLIENT_BACKUP_WRITER_H_

#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/admin.pb.h"
#include "client/backup/manifest.h"
#include "common/base/digest.h"

namespace buildml::client {

// For one thread at a time. Unless Finish has succeeded, destroying it removes what it wrote.
class BackupWriter {
 public:
  explicit BackupWriter(Path folder) : folder_(std::move(folder)) {}
  BackupWriter(const BackupWriter&) = delete;
  BackupWriter& operator=(const BackupWriter&) = delete;
  ~BackupWriter();

  // The folder must be new or empty.
  absl::Status Start();
  absl::Status Take(const v1::BackupResponse& message);
  // Makes the backup durable, and then gives it its manifest.
  absl::Status Finish();

  const BackupSize& size() const { return size_; }
  // Why each artifact that is not in the backup is not.
  const std::vector<std::string>& left_out() const { return left_out_; }

 private:
  struct OpenEntry {
    ManifestEntry entry;
    Fd fd;
    Sha256 hash;
  };

  Path PathOf(const std::string& path) const { return folder_ / kBackupData / path; }
  absl::Status Begin(const v1::BackupEntry& entry);
  absl::Status End(const v1::BackupResponse& message);

  const Path folder_;
  bool unfinished_ = false;
  std::optional<OpenEntry> open_;
  std::string manifest_ = kManifestHeading;
  BackupSize size_;
  std::vector<std::string> left_out_;
};

}  // namespace buildml::client

#endif  // CLIENT_BACKUP_WRITER_H_
