// Acting on a stored delivery.

#ifndef SERVER_FORGE_TRIGGERS_HANDLER_H_
#define SERVER_FORGE_TRIGGERS_HANDLER_H_

#include "buildml/v1/triggers.pb.h"
#include "server/main/server.h"

namespace buildml::server {

// Makes one try, and stores what came of it or when to try again. It blocks on git. An error means
// that nothing could be stored. The caller keeps calls for one repository apart.
absl::Status HandleDelivery(Core& core, const v1::Repo& repo, v1::Delivery delivery,
                            const Mirrors::Cancelled& cancelled);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_HANDLER_H_
