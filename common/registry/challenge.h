// Parses the WWW-Authenticate header of a registry's 401 reply.

#ifndef COMMON_REGISTRY_CHALLENGE_H_
#define COMMON_REGISTRY_CHALLENGE_H_

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::registry {

struct Challenge {
  // Parses a WWW-Authenticate header, which may hold several schemes.
  static Challenge Parse(absl::string_view header);

  bool basic = false;
  // The parameters of the Bearer scheme, by lower-case name.
  std::map<std::string, std::string> bearer;
};

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_CHALLENGE_H_
