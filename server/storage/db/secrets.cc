#include "server/storage/db/secrets.h"

#include "absl/strings/str_cat.h"
#include "server/storage/db/database.h"

namespace buildml::server {

absl::StatusOr<std::optional<SealedSecret>> FindSecret(Database& database,
                                                       const std::string& repository,
                                                       const std::string& name) {
  std::optional<SealedSecret> found;
  RETURN_IF_ERROR(
      database.Query("SELECT record, sealed FROM secrets WHERE repository IN ('', ?) AND name = ? "
                     "ORDER BY repository DESC LIMIT 1",
                     {repository, name}, [&found](const Row& row) -> absl::Status {
                       ASSIGN_OR_RETURN(v1::Secret secret, row.Parse<v1::Secret>(0));
                       found = {std::move(secret), row.Text(1)};
                       return absl::OkStatus();
                     }));
  return found;
}

absl::StatusOr<std::vector<v1::Secret>> ListSecrets(Database& database, const std::string& after,
                                                    int64_t most) {
  return database.Messages<v1::Secret>(
      "SELECT record FROM secrets WHERE repository || ' ' || name > ? "
      "ORDER BY repository, name LIMIT ?",
      {after, most});
}

std::string PositionOf(const v1::Secret& secret) {
  return absl::StrCat(secret.repository(), " ", secret.name());
}

absl::Status SaveSecret(Database& database, const SealedSecret& secret) {
  return database.Execute("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?)",
                          {secret.secret.repository(), secret.secret.name(),
                           Blob{secret.secret.SerializeAsString()}, Blob{secret.sealed}});
}

absl::Status DeleteSecret(Database& database, const std::string& repository,
                          const std::string& name) {
  RETURN_IF_ERROR(database.Execute("DELETE FROM secrets WHERE repository = ? AND name = ?",
                                   {repository, name}));
  if (database.changes() != 0) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("there is no secret ", name,
                   repository.empty() ? " that names no repository" : " for " + repository));
}

absl::StatusOr<std::vector<SealedSecret>> ListSealedSecrets(Database& database) {
  std::vector<SealedSecret> secrets;
  RETURN_IF_ERROR(database.Query("SELECT record, sealed FROM secrets", {},
                                 [&secrets](const Row& row) -> absl::Status {
                                   ASSIGN_OR_RETURN(v1::Secret secret, row.Parse<v1::Secret>(0));
                                   secrets.push_back({std::move(secret), row.Text(1)});
                                   return absl::OkStatus();
                                 }));
  return secrets;
}

}  // namespace buildml::server
