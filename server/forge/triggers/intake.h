// Taking events in. Each is committed before its sender is answered, and nothing here waits for
// git. The calls block, and have the errors of TriggerService's.

#ifndef SERVER_FORGE_TRIGGERS_INTAKE_H_
#define SERVER_FORGE_TRIGGERS_INTAKE_H_

#include "buildml/v1/triggers.pb.h"
#include "common/http_server/route.h"
#include "server/access/auth/caller.h"
#include "server/main/server.h"

namespace buildml::server {

// POST /hooks/SENDER/REPOSITORY for each sender. The core must outlive them.
void AddWebhookRoutes(Core& core, Bytes max_body, HttpRoutes& routes);

absl::StatusOr<v1::TriggerResponse> Trigger(Core& core, const v1::TriggerRequest& request,
                                            const Caller& caller);
absl::StatusOr<v1::Delivery> GetDelivery(Core& core, const v1::GetDeliveryRequest& request,
                                         const Caller& caller);
absl::StatusOr<v1::Delivery> ReplayDelivery(Core& core, int64_t id, const Caller& caller);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_INTAKE_H_
