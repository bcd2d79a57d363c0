// Sealed secrets in the database.

#ifndef SERVER_STORAGE_DB_SECRETS_H_
#define SERVER_STORAGE_DB_SECRETS_H_

#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/secrets.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

struct SealedSecret {
  v1::Secret secret;
  std::string sealed;
};

// The repository's own secret by that name, or else the one for every repository.
absl::StatusOr<std::optional<SealedSecret>> FindSecret(Database& database,
                                                       const std::string& repository,
                                                       const std::string& name);
// In the order of PositionOf, starting past `after`.
absl::StatusOr<std::vector<v1::Secret>> ListSecrets(Database& database, const std::string& after,
                                                    int64_t most);
std::string PositionOf(const v1::Secret& secret);

absl::Status SaveSecret(Database& database, const SealedSecret& secret);
absl::Status DeleteSecret(Database& database, const std::string& repository,
                          const std::string& name);

// Every secret, in no order.
absl::StatusOr<std::vector<SealedSecret>> ListSealedSecrets(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_SECRETS_H_
