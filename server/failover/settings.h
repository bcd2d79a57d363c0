// The `failover` map of the settings file.

#ifndef SERVER_FAILOVER_SETTINGS_H_
#define SERVER_FAILOVER_SETTINGS_H_

#include <string>

#include "server/storage/blobs/settings.h"

namespace buildml::server::failover {

struct Settings {
  // How long the standbys wait after the holder's last renewal.
  absl::Duration lease = absl::Seconds(15);
  // This server's name in the lease and in the others' logs.
  std::string name;
  std::string litestream = "litestream";
  // The file from which a data folder that lacks secrets.key gets it. It may be empty.
  std::string secrets_key_file;
  s3::Settings bucket;
  // The time between a standby's looks for changes to the database.
  absl::Duration interval;
};

// Also turns on `storage.replicate`.
Settings ReadSettings(ConfigMap& map, StorageSettings& storage);

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_SETTINGS_H_
