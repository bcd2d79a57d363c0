#include "server/storage/db/record_upgrades.h"

#include "buildml/v1/repos.pb.h"
#include "buildml/v1/secrets.pb.h"
#include "common/base/digest.h"

namespace buildml::server {
namespace {

// Writes out what format 6 gave a repository by default. Fork builds stay off, and the pools that
// other repositories keep are not among "*".
std::optional<std::string> RepoInFormat7(const std::string& record) {
  v1::Repo repo;
  if (!repo.ParseFromString(record)) return std::nullopt;
  v1::Grants grants;
  grants.set_privileged(v1::REACH_PROTECTED);
  grants.set_host_network(v1::REACH_PROTECTED);
  grants.set_devices(v1::REACH_PROTECTED);
  grants.set_host_jobs(v1::REACH_PROTECTED);
  grants.set_engine(v1::REACH_PROTECTED);
  grants.MergeFrom(repo.grants());
  *repo.mutable_grants() = grants;
  if (repo.protected_pools().empty()) repo.add_protected_pools("*");
  repo.set_shared_credentials(true);
  return repo.SerializeAsString();
}

std::optional<std::string> SecretInFormat7(const std::string& record) {
  v1::Secret secret;
  if (!secret.ParseFromString(record)) return std::nullopt;
  secret.set_revision(RandomHex(8));
  return secret.SerializeAsString();
}

}  // namespace

absl::Status DefineRecordUpgrades(Database& database) {
  RETURN_IF_ERROR(database.DefineFunction("repo_in_format_7", RepoInFormat7));
  return database.DefineFunction("secret_in_format_7", SecretInFormat7);
}

}  // namespace buildml::server
