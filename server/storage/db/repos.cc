#include "server/storage/db/repos.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "buildml/v1/indexes.pb.h"
#include "buildml/v1/runs.pb.h"
#include "common/base/text.h"
#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

// The name of a row in `run_pins` that marks a run whose repository was removed. The row lasts as
// long as the run.
constexpr Blob kRepoRemovedPin = {"repository removed"};

absl::Status DropIndexRights(Database& database, const std::string& repository) {
  ASSIGN_OR_RETURN(std::vector<v1::Index> indexes,
                   database.Messages<v1::Index>("SELECT record FROM indexes"));
  for (v1::Index& index : indexes) {
    auto& fillers = *index.mutable_repositories();
    const auto found = std::find(fillers.begin(), fillers.end(), repository);
    if (found == fillers.end()) continue;
    fillers.erase(found);
    RETURN_IF_ERROR(database.Execute("UPDATE indexes SET record = ? WHERE name = ?",
                                     {Blob{index.SerializeAsString()}, index.name()}));
  }
  return absl::OkStatus();
}

}  // namespace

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
  ASSIGN_OR_RETURN(const v1::Repo repo, ReadRepo(database, name));
  RETURN_IF_ERROR(
      database.Execute("INSERT OR REPLACE INTO removed_repos VALUES (?, ?)", {name, repo.url()}));
  for (const char* table : {"repo_credentials", "secrets", "deliveries", "schedules", "polled_refs",
                            "commit_statuses", "failing_pipelines"}) {
    RETURN_IF_ERROR(
        database.Execute(absl::StrCat("DELETE FROM ", table, " WHERE repository = ?"), {name}));
  }
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM results WHERE execution_id IN "
                       "(SELECT execution_id FROM execution_plans WHERE repository = ?)",
                       {name}));
  RETURN_IF_ERROR(DropIndexRights(database, name));
  RETURN_IF_ERROR(
      database.Execute("INSERT OR IGNORE INTO run_pins (run_id, name, value) "
                       "SELECT id, ?, x'' FROM runs WHERE repository = ?",
                       {kRepoRemovedPin, name}));
  return database.Execute("DELETE FROM repos WHERE name = ?", {name});
}

absl::StatusOr<std::string> UrlOfRemovedRepo(Database& database, const std::string& name) {
  ASSIGN_OR_RETURN(const std::vector<std::string> found,
                   database.Texts("SELECT url FROM removed_repos WHERE name = ?", {name}));
  return found.empty() ? "" : found.front();
}

absl::StatusOr<bool> WasRepoRemoved(Database& database, RunId run) {
  ASSIGN_OR_RETURN(const int64_t found,
                   database.Int("SELECT 1 FROM run_pins WHERE run_id = ? AND name = ?",
                                {Raw(run), kRepoRemovedPin}));
  return found != 0;
}

absl::StatusOr<std::vector<RunId>> ListLiveRunsOfRepo(Database& database, const std::string& name) {
  std::vector<RunId> ids;
  RETURN_IF_ERROR(database.Query(
      "SELECT id FROM runs WHERE repository = ? AND state IN (?, ?) ORDER BY id DESC",
      {name, int64_t{v1::RUN_STATE_WAITING}, int64_t{v1::RUN_STATE_RUNNING}},
      [&ids](const Row& row) {
        ids.push_back(RunId{row.Int(0)});
        return absl::OkStatus();
      }));
  return ids;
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

absl::Status SavePolledRefs(Database& database, const v1::Repo& repo, const PolledRefs& refs) {
  const std::string& repository = repo.name();
  RETURN_IF_ERROR(
      database.Execute("REPLACE INTO listed_repos VALUES (?, ?)", {repository, repo.url()}));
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

absl::StatusOr<std::vector<std::string>> ReadListedUrl(Database& database,
                                                       const std::string& repository) {
  return database.Texts("SELECT url FROM listed_repos WHERE repository = ?", {repository});
}

absl::Status DeleteListedUrl(Database& database, const std::string& repository) {
  return database.Execute("DELETE FROM listed_repos WHERE repository = ?", {repository});
}

absl::Status SavePolledRef(Database& database, const std::string& repository,
                           const std::string& ref, const std::string& commit) {
  return database.Execute("REPLACE INTO polled_refs VALUES (?, ?, ?)", {repository, ref, commit});
}

absl::Status DeletePolledRef(Database& database, const std::string& repository,
                             const std::string& ref) {
  return database.Execute("DELETE FROM polled_refs WHERE repository = ? AND ref = ?",
                          {repository, ref});
}

}  // namespace buildml::server
