// Adding secrets and registry logins to orders as they leave, so that no record holds them.

#ifndef SERVER_AGENTS_ORDER_CREDENTIALS_H_
#define SERVER_AGENTS_ORDER_CREDENTIALS_H_

#include "server/access/policy/registry_access.h"
#include "server/access/policy/vault.h"
#include "server/compile/attempt_access.h"
#include "server/scheduler/changes.h"

namespace buildml::server {

// `orders` with the secrets, registry logins and compiler cache token of each attempt that they
// start. A secret that is no longer granted is left out, and the agent fails the job for it. A
// helper gets no secrets, and logins only for what it pulls. A cluster's controller gets only the
// login of the job's image, and only as much of the spec as a Pod is made from.
Orders WithCredentials(Orders orders, Readers& readers, const std::vector<RegistryRule>& registries,
                       const Vault& vault, const compile::AttemptAccess& compile_access);

}  // namespace buildml::server

#endif  // SERVER_AGENTS_ORDER_CREDENTIALS_H_
