// The `registries` setting.

#ifndef SERVER_SETTINGS_REGISTRIES_H_
#define SERVER_SETTINGS_REGISTRIES_H_

#include "common/config/config_file.h"
#include "server/grants/registry_access.h"

namespace buildml::server {

// Reads one entry, and the password file that it names.
RegistryRule ReadRegistryRule(ConfigMap& map);

}  // namespace buildml::server

#endif  // SERVER_SETTINGS_REGISTRIES_H_
