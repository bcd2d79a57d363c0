// Adding secrets and registry logins to orders as they leave, so that no record holds them.

#ifndef SERVER_AGENTS_ORDER_CREDENTIALS_H_
#define SERVER_AGENTS_ORDER_CREDENTIALS_H_

#include "server/access/policy/registry_access.h"
#include "server/access/policy/vault.h"
#include "server/scheduler/changes.h"

namespace buildml::server {

// `orders` with the secrets and registry logins of each attempt that they start. A secret that is
// no longer granted is left out, and the agent fails the job for it.
Orders WithCredentials(Orders orders, Readers& readers, const std::vector<RegistryRule>& registries,
                       const Vault& vault);

}  // namespace buildml::server

#endif  // SERVER_AGENTS_ORDER_CREDENTIALS_H_
