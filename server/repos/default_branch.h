// Keeping a repository's default branch in step with its remote. When that branch is renamed, the
// forge's protection moves with it, and anyone who can push may then create a branch with the old
// name.

#ifndef SERVER_REPOS_DEFAULT_BRANCH_H_
#define SERVER_REPOS_DEFAULT_BRANCH_H_

#include <string>

#include "server/loop/loop.h"
#include "server/loop/notifier.h"
#include "server/remotes/git_calls.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Sets the default branch of `repo` to `head`, the branch that its remote's HEAD names. An entry of
// `protected_refs` that names the old default branch is changed to the new one.
void FollowHead(const std::string& head, v1::Repo& repo);

// Refreshes repositories' default branches. Do so before deciding whether a branch's run is
// protected. Thread-safe; calls block.
class DefaultBranches {
 public:
  DefaultBranches(Readers& readers, Loop& loop, Mirrors& mirrors, RemoteCalls& calls,
                  Notifier& notifier)
      : readers_(readers), loop_(loop), mirrors_(mirrors), calls_(calls), notifier_(notifier) {}

  // Asks the remote, stores any change, and returns the repository as it then is.
  absl::StatusOr<v1::Repo> Refresh(const std::string& repository, const Cancelled& cancelled,
                                   RepoRemote::Tries tries = RepoRemote::Tries::kOne);
  // Refreshes the default branch, with retries, for the repository of a request that could name a
  // branch.
  absl::Status RefreshFor(const v1::RunRequest& request, const Cancelled& cancelled);

 private:
  Readers& readers_;
  Loop& loop_;
  Mirrors& mirrors_;
  RemoteCalls& calls_;
  Notifier& notifier_;
};

}  // namespace buildml::server

#endif  // SERVER_REPOS_DEFAULT_BRANCH_H_
