// The server's settings file and listening addresses.

#ifndef SERVER_MAIN_SETTINGS_H_
#define SERVER_MAIN_SETTINGS_H_

#include <optional>
#include <string>

#include "server/access/auth/tls.h"
#include "server/failover/settings.h"
#include "server/forge/triggers/settings.h"
#include "server/main/server.h"
#include "server/notifications/receivers.h"
#include "server/publish/destinations/settings.h"

namespace buildml::server {

struct Settings {
  ServerSettings server;
  TlsSettings tls;
  // Where others reach the HTTP port, for links. Empty: the address that it listens on.
  std::string public_url;
  TriggerSettings triggers;
  Receivers receivers;
  // Absent if the server has no standby that takes over by itself.
  std::optional<failover::Settings> failover;
};

// An empty path gives the defaults. The server's own tokens are signed with the key in `data_dir`.
absl::StatusOr<Settings> ReadSettings(const Path& path, const Path& data_dir = {});

struct ListenAddress {
  // Reads "HOST:PORT", where HOST is an IP address or "localhost".
  static absl::StatusOr<ListenAddress> Parse(const std::string& text);
  std::string WithPort(int bound) const;

  std::string ip;
  // Zero: any free port.
  int port = 0;
};

}  // namespace buildml::server

#endif  // SERVER_MAIN_SETTINGS_H_
