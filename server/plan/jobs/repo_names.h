// The names of repositories: registered ones, and the "local/…" of a working tree that is not.

#ifndef SERVER_PLAN_JOBS_REPO_NAMES_H_
#define SERVER_PLAN_JOBS_REPO_NAMES_H_

#include <string>

#include "buildml/v1/repos.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The name of the repository that a working tree counts as.
absl::StatusOr<std::string> IdentifyTree(Database& database, const v1::IdentifyTreeRequest& tree);
// Refuses a name that IdentifyTree could not have given.
absl::Status CheckTreeRepository(Database& database, const std::string& name);
// Refuses a name that cannot be registered.
absl::Status CheckRepoName(const std::string& name);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_REPO_NAMES_H_
