#include "server/artifacts/settings.h"

namespace buildml::server {

StorageSettings ReadStorageSettings(ConfigMap& map) {
  StorageSettings settings;
  map.ReadMap("s3", [&settings](ConfigMap& bucket) {
    settings.s3 = s3::ReadSettings(bucket);
    bucket.Read("signed_urls", settings.signed_urls);
    bucket.Read("replicate", settings.replicate);
    bucket.Read("interval", settings.interval);
    if (settings.interval <= absl::ZeroDuration()) bucket.Fail("interval", "must be more than 0");
  });
  return settings;
}

}  // namespace buildml::server
