// Taking a secret's value from the user.

#ifndef CLIENT_COMMANDS_SECRETS_H_
#define CLIENT_COMMANDS_SECRETS_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/terminal/console.h"

namespace buildml::client {

// Reads a secret: one unechoed line if `fd` is a terminal, otherwise all of the input. One final
// line feed is dropped.
absl::StatusOr<std::string> ReadSecretValue(int fd, const std::string& name, Console& console);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_SECRETS_H_
