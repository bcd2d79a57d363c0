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

// Writes a backup into a folder. Not thread-safe. Unless Finish has succeeded, the destructor
// removes what was written.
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
  // The reason for each artifact that was left out of the backup.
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
