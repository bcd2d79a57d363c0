// SecretService.SetSecret.

#ifndef SERVER_REPOS_SECRET_COMMANDS_H_
#define SERVER_REPOS_SECRET_COMMANDS_H_

#include "server/access/policy/vault.h"
#include "server/loop/loop.h"

namespace buildml::server {

absl::StatusOr<v1::Secret> SetSecret(Readers& readers, Loop& loop, const Vault& vault,
                                     const v1::SetSecretRequest& request);

}  // namespace buildml::server

#endif  // SERVER_REPOS_SECRET_COMMANDS_H_
