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
  for (const char* table :
       {"repo_credentials", "deliveries", "schedules", "polled_refs", "commit_statuses"}) {
    RETURN_IF_ERROR(
        database.Execute(absl::StrCat("DELETE FROM ", table, " WHERE repository = ?"), {name}));
  }
  return database.Execute("DELETE FROM repos WHERE name = ?", {name});
}

absl::StatusOr<std::string> ReadSealedCredential(Database& database, const std::string& repository,
                                                 const std::string& kind) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> found,
      database.Texts("SELECT sealed FROM repo_credentials WHERE repository = ? AND kind = ?",
                     {repository, kind}));
  return found.empty() ? "" : found.front();
}

absl::Status SaveSealedCredential(Database& database, const std::string& repository,
                                  const std::string& kind, const std::string& sealed) {
  if (sealed.empty()) {
    return database.Execute("DELETE FROM repo_credentials WHERE repository = ? AND kind = ?",
                            {repository, kind});
  }
  return database.Execute("INSERT OR REPLACE INTO repo_credentials VALUES (?, ?, ?)",
                          {repository, kind, Blob{sealed}});
}

absl::StatusOr<PolledRefs> ReadPolledRefs(Database& database, const std::string& repository) {
  PolledRefs refs;
  RETURN_IF_ERROR(database.Query("SELECT ref, commit_id FROM polled_refs WHERE repository = ?",
                                 {repository}, [&refs](const Row& row) {
                                   refs[row.Text(0)] = row.Text(1);
                                   return absl::OkStatus();
                                 }));
  return refs;
}

absl::Status SavePolledRefs(Database& database, const std::string& repository,
                            const PolledRefs& refs) {
  ASSIGN_OR_RETURN(PolledRefs stored, ReadPolledRefs(database, repository));
  for (const auto& [ref, commit] : refs) {
    const auto old = stored.extract(ref);
    if (old && old.mapped() == commit) continue;
    RETURN_IF_ERROR(database.Execute("INSERT OR REPLACE INTO polled_refs VALUES (?, ?, ?)",
                                     {repository, ref, commit}));
  }
  for (const auto& [ref, commit] : stored) {
    RETURN_IF_ERROR(database.Execute("DELETE FROM polled_refs WHERE repository = ? AND ref = ?",
                                     {repository, ref}));
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
