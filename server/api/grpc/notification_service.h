// NotificationService.

#ifndef SERVER_API_GRPC_NOTIFICATION_SERVICE_H_
#define SERVER_API_GRPC_NOTIFICATION_SERVICE_H_

#include "server/api/grpc/service_registry.h"
#include "server/notifications/receivers.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

void AddNotificationService(Readers& readers, const Receivers& receivers,
                            ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_NOTIFICATION_SERVICE_H_
