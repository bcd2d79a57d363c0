// Secrets: sealing them for the database, and deciding which runs get them.

#ifndef SERVER_ACCESS_POLICY_VAULT_H_
#define SERVER_ACCESS_POLICY_VAULT_H_

#include <string>

#include "server/storage/db/secrets.h"

namespace buildml::server {

// The secret that a run gets under `name`. kPermissionDenied if it gets none.
absl::StatusOr<SealedSecret> GrantSecret(Database& database, const std::string& repository,
                                         const std::string& scope, const std::string& name);

// Encrypts and decrypts secrets. The key is kept outside the database, so that a copy of the
// database alone reveals no secret. Thread-safe.
class Vault {
 public:
  // Makes the key file if it is not there.
  static absl::StatusOr<Vault> Open(const Path& key_file);

  // Encrypts `value`. kInvalidArgument if the secret's name or the value's size is not allowed.
  absl::StatusOr<SealedSecret> Seal(const v1::Secret& secret, const std::string& value) const;
  absl::StatusOr<std::string> Unseal(const SealedSecret& secret) const;
  // A signature of `text` in hex, which only the holder of the key can make.
  std::string Sign(absl::string_view text) const;

 private:
  explicit Vault(std::string key) : key_(std::move(key)) {}

  std::string key_;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_POLICY_VAULT_H_
