// Keeping up with a repository's default branch. A forge's rules go with a branch that is renamed,
// so anyone who can push may then take its old name.

#ifndef SERVER_CONTROL_DEFAULT_BRANCH_H_
#define SERVER_CONTROL_DEFAULT_BRANCH_H_

#include <string>

#include "server/control/core.h"

namespace buildml::server {

// Gives `repo` the default branch that its remote's HEAD shows to be `head`. An entry of
// `protected_refs` that names the old one then names the new one.
void FollowHead(const std::string& head, v1::Repo& repo);

// Asks the remote for its default branch, stores any change, and returns the repository as it then
// is. Call it before a branch of the repository is given its scope. It blocks, and tries once.
absl::StatusOr<v1::Repo> RefreshDefaultBranch(Core& core, const std::string& repository);

// The same with retries, for the repository of a request that could name a branch.
absl::Status RefreshDefaultBranchFor(Core& core, const v1::RunRequest& request);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_DEFAULT_BRANCH_H_
