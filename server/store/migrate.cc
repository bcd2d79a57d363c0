#include "server/store/migrate.h"

#include "absl/strings/str_cat.h"

namespace buildml::server {

absl::Status Migrate(Database& database, const std::vector<std::string>& scripts) {
  return database.Transact([&]() -> absl::Status {
    ASSIGN_OR_RETURN(int64_t version, database.Int("PRAGMA user_version"));
    if (version > std::ssize(scripts) || version < 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("the database has format ", version, " and this buildd-ml reads up to ",
                       scripts.size(), "; it was written by a newer version"));
    }
    for (; version < std::ssize(scripts); ++version) {
      RETURN_IF_ERROR(
          Annotate(database.RunScript(scripts[version]), absl::StrCat("migration ", version + 1)));
      RETURN_IF_ERROR(database.RunScript(absl::StrCat("PRAGMA user_version = ", version + 1)));
    }
    return absl::OkStatus();
  });
}

}  // namespace buildml::server
