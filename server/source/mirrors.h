// The server's git mirrors: one for each repository, and one for each other URL that a pipeline
// names. Agents take their source from these, so they need no access to any remote.

#ifndef SERVER_SOURCE_MIRRORS_H_
#define SERVER_SOURCE_MIRRORS_H_

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "buildml/v1/work.pb.h"
#include "common/git/repository.h"
#include "server/source/remote.h"

namespace buildml::server {

// Thread-safe. Calls that reach a remote block, and retry.
class Mirrors {
 public:
  struct Remote {
    static Remote OfRepo(const v1::Repo& repo);
    static Remote OfUrl(const std::string& url);
    std::string mirror;
    std::string url;
    std::string default_branch;  // Empty: ask the remote.
  };

  struct Resolved {
    std::string ref;  // Full; empty for a commit id.
    std::string commit;
  };

  Mirrors(Path root, RetryPolicy retry) : root_(std::move(root)), retry_(retry) {}

  // Makes the folders, and empties the scratch folder.
  absl::Status Init() const;

  static std::string MirrorOf(const std::string& repository);
  // kNotFound if nothing was ever put in it.
  absl::StatusOr<git::Repository> Open(const std::string& mirror) const;
  // A scratch folder on the mirrors' disk.
  absl::StatusOr<TempDir> Scratch() const { return TempDir::Create(root_ / "scratch"); }

  // The branch that the remote's HEAD names, in one try.
  absl::StatusOr<std::string> DefaultBranch(const Remote& remote);
  // Fetches, and finds what a branch, tag, full ref or commit id stands for now.
  absl::StatusOr<Resolved> Resolve(const Remote& remote, std::string ref);
  // Makes sure of one commit, and fetches only if it is not here.
  absl::Status Obtain(const Remote& remote, const std::string& commit);
  // Adds to `checkout` the tags that lead to its commit, and keeps them.
  absl::Status AddTags(v1::Checkout& checkout);
  absl::Status Import(const std::string& mirror, int pack_fd, const std::vector<std::string>& tips,
                      const std::vector<std::string>& shallow);
  // Protects objects from garbage collection. kNotFound unless they are here with their history.
  absl::Status Keep(const std::string& mirror, const std::vector<std::string>& ids);

 private:
  std::unique_lock<std::mutex> Lock(const std::string& mirror);
  absl::StatusOr<git::Repository> Create(const std::string& mirror) const;
  absl::Status Fetch(const Remote& remote, const std::string& extra);

  const Path root_;
  const RetryPolicy retry_;
  std::mutex mutex_;
  std::map<std::string, std::mutex> locks_;
};

}  // namespace buildml::server

#endif  // SERVER_SOURCE_MIRRORS_H_
