#include "server/forge/triggers/settings.h"

namespace buildml::server {

void ReadTriggerSettings(ConfigMap& map, TriggerSettings& settings) {
  map.Read("keep_deliveries", settings.keep_deliveries);
  map.Read("status_spacing", settings.status_spacing);
  map.Read("schedule_refresh", settings.schedule_refresh);
  if (settings.schedule_refresh < absl::Seconds(1))
    map.Fail("schedule_refresh", "must be 1s or more");
}

}  // namespace buildml::server
