// AdminService.Backup.

#ifndef SERVER_MAINTENANCE_BACKUP_H_
#define SERVER_MAINTENANCE_BACKUP_H_

#include <functional>

#include "buildml/v1/admin.pb.h"
#include "server/maintenance/retention.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

using BackupSink = std::function<absl::Status(const v1::BackupResponse&)>;

// Streams a consistent copy of the data folder while the server works. Thread-safe.
class BackupSender {
 public:
  BackupSender(Path data_dir, bool has_bucket, Readers& readers, BlobStore& blobs, Mirrors& mirrors,
               Retention& retention)
      : data_dir_(std::move(data_dir)),
        has_bucket_(has_bucket),
        readers_(readers),
        blobs_(blobs),
        mirrors_(mirrors),
        retention_(retention) {}

  // Passes the backup to `send`, and blocks until done. Has the errors of AdminService.Backup and
  // those of `send`.
  absl::Status Send(const v1::BackupRequest& request, const BackupSink& send);

 private:
  absl::Status SendDataFolder(const v1::BackupRequest& request, const BackupSink& send);

  const Path data_dir_;
  const bool has_bucket_;
  Readers& readers_;
  BlobStore& blobs_;
  Mirrors& mirrors_;
  Retention& retention_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_BACKUP_H_
