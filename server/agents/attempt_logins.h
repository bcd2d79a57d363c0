// Which registry logins a job uses, and giving one to its agent anew.

#ifndef SERVER_AGENTS_ATTEMPT_LOGINS_H_
#define SERVER_AGENTS_ATTEMPT_LOGINS_H_

#include <functional>
#include <string>
#include <vector>

#include "buildml/v1/agent.pb.h"
#include "server/access/policy/registry_access.h"

namespace buildml::server {

// The image references that a job uses: first those that it writes, then those that it reads. A
// helper writes none.
std::vector<std::string> ImageReferencesOf(const v1::JobSpec& spec, bool helper);

// Whether one of the job's logins comes from a credential helper.
bool UsesHelperLogin(const RegistryAccess& access, const v1::JobSpec& spec);

// Answers AgentService.GetLogin, for an attempt that is known to be the caller's. The login is one
// that the attempt's order would have if it were sent now. `only_to_pull` keeps it to the login of
// the job's image. The call blocks.
absl::StatusOr<v1::RegistryLogin> CurrentLoginOf(const v1::GetLoginRequest& request,
                                                 bool only_to_pull, Readers& readers,
                                                 const std::vector<RegistryRule>& registries,
                                                 const std::function<bool()>& cancelled);

}  // namespace buildml::server

#endif  // SERVER_AGENTS_ATTEMPT_LOGINS_H_
