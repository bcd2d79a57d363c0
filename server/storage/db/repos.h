// Registered repositories in the database.

#ifndef SERVER_STORAGE_DB_REPOS_H_
#define SERVER_STORAGE_DB_REPOS_H_

#include <map>
#include <string>
#include <vector>

#include "buildml/v1/repos.pb.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// kNotFound, with the nearest name in its message, if the repository is not registered.
absl::StatusOr<v1::Repo> ReadRepo(Database& database, const std::string& name);
// By name, starting past `after`. A negative `most` is no limit.
absl::StatusOr<std::vector<v1::Repo>> ListRepos(Database& database, const std::string& after,
                                                int64_t most);
absl::Status SaveRepo(Database& database, const v1::Repo& repo);
// Deletes a repository with its credentials, secrets, stored results, rights to indexes,
// deliveries, schedules and statuses, so that another repository of that name inherits none of
// them.
absl::Status DeleteRepo(Database& database, const std::string& name);
// The URL that a removed repository had. Empty if none of that name was ever removed.
absl::StatusOr<std::string> UrlOfRemovedRepo(Database& database, const std::string& name);
// Whether a run's repository was deleted after the run began, whatever has its name now.
absl::StatusOr<bool> WasRepoRemoved(Database& database, RunId run);
// The repository's runs that have not ended, newest first.
absl::StatusOr<std::vector<RunId>> ListLiveRunsOfRepo(Database& database, const std::string& name);

// A repository's encrypted credential, or empty if it has none. `kind` is a field of
// v1::RepoCredentials.
absl::StatusOr<std::string> ReadSealedCredential(Database& database, const std::string& repository,
                                                 const std::string& kind);
// Stores a repository's encrypted credential, or deletes it if `sealed` is empty.
absl::Status SaveSealedCredential(Database& database, const std::string& repository,
                                  const std::string& kind, const std::string& sealed);

// Commits by full ref, as polling last saw them.
using PolledRefs = std::map<std::string, std::string>;
absl::StatusOr<PolledRefs> ReadPolledRefs(Database& database, const std::string& repository);
// Replaces the repository's stored refs, and notes the URL that they were listed from.
absl::Status SavePolledRefs(Database& database, const v1::Repo& repo, const PolledRefs& refs);

// The URL from which the repository's refs were last listed. The result has at most one element.
absl::StatusOr<std::vector<std::string>> ReadListedUrl(Database& database,
                                                       const std::string& repository);

absl::Status DeleteListedUrl(Database& database, const std::string& repository);

absl::Status SavePolledRef(Database& database, const std::string& repository,
                           const std::string& ref, const std::string& commit);

absl::Status DeletePolledRef(Database& database, const std::string& repository,
                             const std::string& ref);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_REPOS_H_
