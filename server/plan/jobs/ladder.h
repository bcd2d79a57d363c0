// The cache ladder: the registry tags under which a bake target's build cache is read and written.
// Each "rung" is a tag named after the job's key, a commit or a branch. No I/O.

#ifndef SERVER_PLAN_JOBS_LADDER_H_
#define SERVER_PLAN_JOBS_LADDER_H_

#include <string>
#include <vector>

#include "server/scheduler/types.h"

namespace buildml::server {

struct Ladder {
  // The references to try, nearest first: on each rung the run's own scope, then the protected.
  std::vector<v1::CacheImport> Imports() const;
  // The references to write: first the one for the job's key, which BuildKit exports to, and then
  // those for the commit and branch, which the server points at the same manifest.
  std::vector<std::string> Exports() const;

  // The registry repository that holds the ladder, as "host/name".
  std::string location;
  // The fields that set this ladder apart from others: the repository, job, target and platforms.
  std::vector<std::string> owner;
  std::string scope;

  // The values that the rungs are named after, nearest first. An empty one gets no rung.
  std::string key;
  std::string commit;
  std::string parent;
  std::string merge_base;
  std::string branch;
  std::string default_branch;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_LADDER_H_
