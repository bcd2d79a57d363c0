// Adding secrets and registry logins to orders as they leave, so that no record holds them.

#ifndef SERVER_CONTROL_CREDENTIALS_H_
#define SERVER_CONTROL_CREDENTIALS_H_

#include "server/grants/vault.h"
#include "server/plan/tools.h"
#include "server/scheduler/changes.h"

namespace buildml::server {

// A secret that is no longer granted is left out, and the agent fails the job for it.
Orders WithCredentials(Orders orders, const PlanTools& tools, const Vault& vault);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_CREDENTIALS_H_
