#include "server/store/repos.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::server {

absl::StatusOr<v1::Repo> ReadRepo(Database& database, const std::string& name) {
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> found,
                   database.Messages<v1::Repo>("SELECT record FROM repos WHERE name = ?", {name}));
  if (!found.empty()) return found.front();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, database.Texts("SELECT name FROM repos"));
  return absl::NotFoundError(
      absl::StrCat("no repository named \"", name, "\" is registered", DidYouMean(name, names)));
}

absl::StatusOr<std::vector<v1::Repo>> ListRepos(Database& database, const std::string& after,
                                                int64_t most) {
  return database.Messages<v1::Repo>(
      "SELECT record FROM repos WHERE name > ? ORDER BY name LIMIT ?", {after, most});
}

absl::Status SaveRepo(Database& database, const v1::Repo& repo) {
  return database.Execute("INSERT OR REPLACE INTO repos VALUES (?, ?)",
                          {repo.name(), Blob{repo.SerializeAsString()}});
}

absl::Status DeleteRepo(Database& database, const std::string& name) {
  RETURN_IF_ERROR(ReadRepo(database, name).status());
  return database.Execute("DELETE FROM repos WHERE name = ?", {name});
}

}  // namespace buildml::server
