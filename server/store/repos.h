// Registered repositories in the database.

#ifndef SERVER_STORE_REPOS_H_
#define SERVER_STORE_REPOS_H_

#include <string>
#include <vector>

#include "buildml/v1/repos.pb.h"
#include "server/store/database.h"

namespace buildml::server {

// kNotFound suggests the nearest name.
absl::StatusOr<v1::Repo> ReadRepo(Database& database, const std::string& name);
// By name, starting past `after`. A negative `most` is no limit.
absl::StatusOr<std::vector<v1::Repo>> ListRepos(Database& database, const std::string& after,
                                                int64_t most);
absl::Status SaveRepo(Database& database, const v1::Repo& repo);
absl::Status DeleteRepo(Database& database, const std::string& name);

}  // namespace buildml::server

#endif  // SERVER_STORE_REPOS_H_
