// Decides which other repositories a run may take source from, as a submodule or a checkout.

#ifndef SERVER_STORAGE_GIT_CHECKOUTS_H_
#define SERVER_STORAGE_GIT_CHECKOUTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "server/storage/git/mirrors.h"

namespace buildml::server {

// The repositories that a run may read besides its own and those open to anyone.
enum class CheckoutRights : uint8_t {
  // No other repository, as for a fork's run.
  kNone,
  // Those listed in the `may_check_out` setting of the run's repository.
  kListed,
  // An admin's own run: whatever the server can read.
  kAll,
};

// How a run of `repository` fetches `wanted`, which is a URL or the name of one of `registered`. A
// repository that the run has no right to is fetched with no login, into a separate mirror, so that
// the run gets only what is public. kPermissionDenied: `wanted` is a folder on the server that the
// run has no right to, or is on a host that a fork's run may not reach.
absl::StatusOr<Mirrors::Remote> RemoteToCheckOut(const std::vector<v1::Repo>& registered,
                                                 const std::string& repository,
                                                 CheckoutRights rights, const std::string& wanted);

// Whether `wanted` is meant as a URL, and not as a name.
bool NamesUrl(const std::string& wanted);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_CHECKOUTS_H_
