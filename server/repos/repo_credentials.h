// A registered repository's tokens and keys, which the database holds sealed.

#ifndef SERVER_REPOS_REPO_CREDENTIALS_H_
#define SERVER_REPOS_REPO_CREDENTIALS_H_

#include <string>

#include "server/access/policy/vault.h"
#include "server/storage/git/login.h"

namespace buildml::server {

// The kinds of credential, named after the fields of v1::RepoCredentials.
inline constexpr char kGitToken[] = "git_token";
inline constexpr char kSshKey[] = "ssh_key";
inline constexpr char kWebhookSecret[] = "webhook_secret";
inline constexpr char kStatusToken[] = "status_token";

// Checks `value` and encrypts it for the database. An empty value stays empty.
absl::StatusOr<std::string> SealCredential(const Vault& vault, const std::string& repository,
                                           const std::string& kind, const std::string& value);
// The decrypted credential. Empty if there is none, or no such repository.
absl::StatusOr<std::string> ReadCredential(Database& database, const Vault& vault,
                                           const std::string& repository, const std::string& kind);
// The repository's git login, for use with `url`. Empty unless `url` has the same scheme and host
// as the repository's URL.
absl::StatusOr<GitLogin> ReadGitLogin(Database& database, const Vault& vault,
                                      const std::string& repository, const std::string& url);

}  // namespace buildml::server

#endif  // SERVER_REPOS_REPO_CREDENTIALS_H_
