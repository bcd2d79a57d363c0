// Calls to git hosts, through RemoteCalls.

#ifndef SERVER_REMOTES_GIT_CALLS_H_
#define SERVER_REMOTES_GIT_CALLS_H_

#include <functional>
#include <string>

#include "server/remotes/remote_calls.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// The name of the remote at `url`: its host and port, with nothing that could be a credential.
std::string RemoteNameOf(const std::string& url);

// One try of something that Mirrors does with a remote, which is given with its `cancelled` set.
using GitWork = std::function<absl::StatusOr<std::string>(const Mirrors::Remote&)>;

// The call that does `work` with `remote`, but for its owner. Its key is made of `action`, which
// names the work, and all that decides what the remote answers.
RemoteCall GitCall(const Mirrors::Remote& remote, const std::string& action, GitWork work);

// A registered repository's remote, for a submission or an event. Each function is that of Mirrors,
// and blocks until it has had a worker and an answer. It borrows `calls` and `mirrors`.
class RepoRemote {
 public:
  enum class Tries { kOne, kSeveral };

  RepoRemote(RemoteCalls& calls, Mirrors& mirrors, const v1::Repo& repo, Cancelled cancelled,
             Tries tries)
      : calls_(calls),
        mirrors_(mirrors),
        remote_(Mirrors::Remote::OfRepo(repo)),
        repository_(repo.name()),
        cancelled_(std::move(cancelled)),
        tries_(tries) {}

  const std::string& mirror() const { return remote_.mirror; }
  const std::string& url() const { return remote_.url; }

  absl::StatusOr<std::string> DefaultBranch(const GitLogin* login = nullptr) const;
  absl::StatusOr<Mirrors::Refs> ListRefs(const GitLogin* login = nullptr) const;
  absl::Status Update(const std::string& ref = "") const;
  absl::StatusOr<Mirrors::Resolved> Resolve(const std::string& ref) const;
  absl::Status Obtain(const std::string& commit) const;

 private:
  absl::Status Do(const std::function<absl::Status(const Mirrors::Remote&)>& work) const;
  template <typename Answer>
  absl::StatusOr<Answer> Get(
      const std::function<absl::StatusOr<Answer>(const Mirrors::Remote&)>& work) const;

  RemoteCalls& calls_;
  Mirrors& mirrors_;
  const Mirrors::Remote remote_;
  const std::string repository_;
  const Cancelled cancelled_;
  const Tries tries_;
};

}  // namespace buildml::server

#endif  // SERVER_REMOTES_GIT_CALLS_H_
