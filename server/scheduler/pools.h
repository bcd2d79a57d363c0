// The pools of agents that the scheduler itself knows by name.

#ifndef SERVER_SCHEDULER_POOLS_H_
#define SERVER_SCHEDULER_POOLS_H_

#include <string>

#include "buildml/v1/host.pb.h"
#include "common/api/terms.h"

namespace buildml::server {

inline constexpr char kDefaultPool[] = "default";
// The only pool that takes the jobs of forks, and it takes no others.
inline constexpr char kForkPool[] = "forks";
// As a repository's only protected pool, "*" stands for every pool that is not a protected pool of
// another repository.
inline constexpr char kAnyPool[] = "*";

inline std::string PoolOf(const v1::Host& host) {
  return host.pool().empty() ? kDefaultPool : host.pool();
}

inline bool IsForkScope(const std::string& scope) { return scope.starts_with(kForkScopePrefix); }

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_POOLS_H_
