#include "server/access/policy/sharing.h"

#include "absl/strings/str_cat.h"
#include "server/access/policy/scope.h"
#include "server/storage/db/repos.h"

namespace buildml::server {

absl::StatusOr<bool> GetsSharedCredentials(Database& database, const std::string& repository,
                                           const std::string& scope) {
  if (TrustOf(scope) == Trust::kAdmin) return true;
  const absl::StatusOr<v1::Repo> repo = ReadRepo(database, repository);
  if (absl::IsNotFound(repo.status())) return false;
  RETURN_IF_ERROR(repo.status());
  return repo->shared_credentials();
}

std::string HowToShareCredentials(const std::string& repository) {
  return absl::StrCat("or give it all that name no repository with \"buildctl-ml repo set ",
                      repository, " --shared-credentials\"");
}

}  // namespace buildml::server
