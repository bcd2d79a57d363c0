// The `compile_cache` map of the settings file.

#ifndef SERVER_COMPILE_SETTINGS_H_
#define SERVER_COMPILE_SETTINGS_H_

#include "common/config/config_file.h"

namespace buildml::server::compile {

struct Settings {
  // The most that all entries may take together.
  Bytes max_size = GiB(50);
};

inline Settings ReadSettings(ConfigMap& map) {
  Settings settings;
  map.ReadPositive("max_size", settings.max_size);
  return settings;
}

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_SETTINGS_H_
