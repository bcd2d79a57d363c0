// Who gets the secrets, registries and destinations that name no repository.

#ifndef SERVER_ACCESS_POLICY_SHARING_H_
#define SERVER_ACCESS_POLICY_SHARING_H_

#include <string>

#include "server/storage/db/readers.h"

namespace buildml::server {

// True for an admin's working tree, and for a repository with `shared_credentials`.
absl::StatusOr<bool> GetsSharedCredentials(Database& database, const std::string& repository,
                                           const std::string& scope);

// The end of a refusal message, which says how to give `repository` the shared credentials.
std::string HowToShareCredentials(const std::string& repository);

}  // namespace buildml::server

#endif  // SERVER_ACCESS_POLICY_SHARING_H_
