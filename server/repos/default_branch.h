// Keeping up with a repository's default branch. A forge's rules go with a branch that is renamed,
// so anyone who can push may then take its old name.

#ifndef SERVER_REPOS_DEFAULT_BRANCH_H_
#define SERVER_REPOS_DEFAULT_BRANCH_H_

#include <string>

#include "server/loop/loop.h"
#include "server/loop/notifier.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Gives `repo` the default branch that its remote's HEAD shows to be `head`. An entry of
// `protected_refs` that names the old one then names the new one.
void FollowHead(const std::string& head, v1::Repo& repo);

// Thread-safe. Refresh a repository before one of its branches is given its scope. Calls block.
class DefaultBranches {
 public:
  DefaultBranches(Readers& readers, Loop& loop, Mirrors& mirrors, Notifier& notifier,
                  RetryPolicy retry)
      : readers_(readers), loop_(loop), mirrors_(mirrors), notifier_(notifier), retry_(retry) {}

  // Asks the remote once, stores any change, and returns the repository as it then is.
  absl::StatusOr<v1::Repo> Refresh(const std::string& repository);
  // Refreshes the default branch, with retries, for the repository of a request that could name a
  // branch.
  absl::Status RefreshFor(const v1::RunRequest& request);

 private:
  Readers& readers_;
  Loop& loop_;
  Mirrors& mirrors_;
  Notifier& notifier_;
  const RetryPolicy retry_;
};

}  // namespace buildml::server

#endif  // SERVER_REPOS_DEFAULT_BRANCH_H_
