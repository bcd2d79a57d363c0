// The hosts that a fork's run may make the server call.

#ifndef SERVER_STORAGE_GIT_FORK_HOSTS_H_
#define SERVER_STORAGE_GIT_FORK_HOSTS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "buildml/v1/repos.pb.h"

namespace buildml::server {

// kPermissionDenied unless `host_and_port` is the host of the repository's own URL or one of its
// `fork_hosts`. A host with no port stands for ports 80 and 443, and for no other.
absl::Status CheckForkMayReach(const v1::Repo& repo, absl::string_view host_and_port);

// Checks that a fork's run may reach the host of `url`. A folder on the server is always refused.
absl::Status CheckForkMayFetch(const v1::Repo& repo, const std::string& url);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_FORK_HOSTS_H_
