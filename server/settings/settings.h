// The server's settings file and listening addresses.

#ifndef SERVER_SETTINGS_SETTINGS_H_
#define SERVER_SETTINGS_SETTINGS_H_

#include <string>

#include "server/access/tls.h"
#include "server/control/core.h"
#include "server/publish/settings.h"
#include "server/triggers/settings.h"

namespace buildml::server {

struct Settings {
  CoreSettings core;
  publish::Settings publishing;
  TlsSettings tls;
  // Where others reach the HTTP port, for links. Empty: the address that it listens on.
  std::string public_url;
  TriggerSettings triggers;
};

// An empty path gives the defaults.
absl::StatusOr<Settings> ReadSettings(const Path& path);

struct ListenAddress {
  // Reads "HOST:PORT", where HOST is an IP address or "localhost".
  static absl::StatusOr<ListenAddress> Parse(const std::string& text);
  std::string WithPort(int bound) const;

  std::string ip;
  // Zero: any that is free.
  int port = 0;
};

}  // namespace buildml::server

#endif  // SERVER_SETTINGS_SETTINGS_H_
