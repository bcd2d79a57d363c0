// AdminService.Backup.

#ifndef SERVER_MAINTENANCE_BACKUP_H_
#define SERVER_MAINTENANCE_BACKUP_H_

#include <functional>

#include "buildml/v1/admin.pb.h"
#include "server/main/server.h"

namespace buildml::server {

using BackupSink = std::function<absl::Status(const v1::BackupResponse&)>;

// It blocks, and has that call's errors and those of `send`.
absl::Status SendBackup(Core& core, const v1::BackupRequest& request, const BackupSink& send);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_BACKUP_H_
