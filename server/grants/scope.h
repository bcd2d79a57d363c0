// How far the server trusts a run.

#ifndef SERVER_GRANTS_SCOPE_H_
#define SERVER_GRANTS_SCOPE_H_

#include <cstdint>
#include <string>

#include "common/api/terms.h"

namespace buildml::server {

// Starts the scope of a working tree.
inline constexpr char kUserScopePrefix[] = "user:";

enum class Trust : uint8_t {
  // A branch or commit that anyone who can push may have written.
  kUnprotected,
  // A working tree, which only the admin can send. It holds every grant.
  kAdmin,
  kProtected,
};

inline Trust TrustOf(const std::string& scope) {
  if (scope == kProtectedScope) return Trust::kProtected;
  return scope.starts_with(kUserScopePrefix) ? Trust::kAdmin : Trust::kUnprotected;
}

}  // namespace buildml::server

#endif  // SERVER_GRANTS_SCOPE_H_
