// The `approvals` setting.

#ifndef SERVER_MAIN_APPROVAL_SETTINGS_H_
#define SERVER_MAIN_APPROVAL_SETTINGS_H_

#include <vector>

#include "common/config/config_file.h"
#include "server/access/policy/required_approvals.h"
#include "server/publish/destinations/settings.h"

namespace buildml::server {

// Reads one entry, and adds each destination and secret that it names to `required`. A name that
// could never match is an error, since it would guard nothing.
void ReadRequiredApprovals(ConfigMap& map, const publish::Settings& publishing,
                           std::vector<RequiredApproval>& required);

}  // namespace buildml::server

#endif  // SERVER_MAIN_APPROVAL_SETTINGS_H_
