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
  // The repositories that the `may_check_out` of the run's own lists.
  kListed,
  // An admin's own run: whatever the server can read.
  kAll,
};

// How a run of `repository` fetches `wanted`, which is a URL or the name of one of `registered`.
// What it has no right to is fetched with no login, into a mirror of its own, so that it gets only
// what a stranger would. A folder on the server that it has no right to is kPermissionDenied,
// and so is a host that a fork's run may not reach.
absl::StatusOr<Mirrors::Remote> RemoteToCheckOut(const std::vector<v1::Repo>& registered,
                                                 const std::string& repository,
                                                 CheckoutRights rights, const std::string& wanted);

// Whether `wanted` is meant as a URL, and not as a name.
bool NamesUrl(const std::string& wanted);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_CHECKOUTS_H_
