// SecretService.SetSecret.

#ifndef SERVER_CONTROL_SECRET_COMMANDS_H_
#define SERVER_CONTROL_SECRET_COMMANDS_H_

#include "server/control/core.h"

namespace buildml::server {

absl::StatusOr<v1::Secret> SetSecret(Core& core, const v1::SetSecretRequest& request);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_SECRET_COMMANDS_H_
