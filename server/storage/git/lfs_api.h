// A client of Git LFS's batch API and its basic transfer. git-lfs itself cannot be limited to the
// hosts that a fork's run may reach.

#ifndef SERVER_STORAGE_GIT_LFS_API_H_
#define SERVER_STORAGE_GIT_LFS_API_H_

#include <map>
#include <string>
#include <vector>

#include "common/git/lfs_pointer.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// An address, with the headers that open it. Either may be a secret.
struct LfsLink {
  std::string url;
  std::string authorization;
  std::vector<std::string> headers;
};

// The place of each object, or why it is not to be had, by digest.
using LfsLinks = std::map<std::string, absl::StatusOr<LfsLink>>;

// In every function below, kNotFound is what is gone, kPermissionDenied what a fork may not reach,
// kFailedPrecondition a refusal, and kUnavailable a server that is down. Each makes one try.

// Finds the LFS server of `remote`, with the login for it. `endpoint` is as for FetchLfsFiles.
absl::StatusOr<LfsLink> FindLfsServer(Mirrors& mirrors, const Mirrors::Remote& remote,
                                      const std::string& endpoint);
// Asks where the objects are. It may give `server` a login from git's credential helpers.
absl::StatusOr<LfsLinks> AskLfsServer(Mirrors& mirrors, const Mirrors::Remote& remote,
                                      LfsLink& server, const std::vector<git::LfsPointer>& objects);
absl::Status DownloadLfsObject(const Mirrors::Remote& remote, const LfsLink& link,
                               const ByteSink& sink);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_LFS_API_H_
