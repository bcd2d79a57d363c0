// AdminService.

#ifndef SERVER_API_GRPC_ADMIN_SERVICE_H_
#define SERVER_API_GRPC_ADMIN_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/maintenance/backup.h"
#include "server/maintenance/check.h"

namespace buildml::server {

void AddAdminService(BackupSender& backups, IntegrityChecker& checker, Retention& retention,
                     ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_ADMIN_SERVICE_H_
