// The cache ladder: the registry references that a bake target reads and writes. No I/O.

#ifndef SERVER_PLAN_JOBS_LADDER_H_
#define SERVER_PLAN_JOBS_LADDER_H_

#include <string>
#include <vector>

#include "server/scheduler/types.h"

namespace buildml::server {

struct Ladder {
  // The references to try, nearest first: on each rung the run's own scope, then the protected.
  std::vector<v1::CacheImport> Imports() const;
  // The content rung, which BuildKit writes, and then those that the server points at the same
  // manifest.
  std::vector<std::string> Exports() const;

  // The registry repository that holds the ladder, as "host/name".
  std::string location;
  // The fields that set this ladder apart from others: the repository, job, target and platforms.
  std::vector<std::string> owner;
  std::string scope;

  // The rungs. An empty one is left out.
  std::string key;
  std::string commit;
  std::string parent;
  std::string merge_base;
  std::string branch;
  std::string default_branch;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_LADDER_H_
