#include "server/repos/repo_credentials.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/storage/db/repos.h"
#include "server/storage/git/remote.h"

namespace buildml::server {
namespace {

// The identity under which the vault seals a credential. No repository's name has a colon, so no
// job's secret can have the same identity.
v1::Secret CredentialIdentity(const std::string& repository, const std::string& kind) {
  v1::Secret identity;
  identity.set_repository("credential:" + repository);
  identity.set_name(kind);
  return identity;
}

}  // namespace

absl::StatusOr<std::string> SealCredential(const Vault& vault, const std::string& repository,
                                           const std::string& kind, const std::string& value) {
  if (value.empty()) return value;
  if (kind == kSshKey && !absl::StrContains(value, "PRIVATE KEY-----")) {
    return absl::InvalidArgumentError("ssh_key: this is not a private key in PEM or OpenSSH form");
  }
  if (kind != kSshKey && Printable(value) != value) {
    return absl::InvalidArgumentError(absl::StrCat(kind, ": it must be one line of text"));
  }
  const absl::StatusOr<SealedSecret> sealed =
      vault.Seal(CredentialIdentity(repository, kind), value);
  RETURN_IF_ERROR(Annotate(sealed.status(), kind));
  return sealed->sealed;
}

absl::StatusOr<std::string> ReadCredential(Database& database, const Vault& vault,
                                           const std::string& repository, const std::string& kind) {
  ASSIGN_OR_RETURN(std::string sealed, ReadSealedCredential(database, repository, kind));
  if (sealed.empty()) return sealed;
  return vault.Unseal({CredentialIdentity(repository, kind), std::move(sealed)});
}

absl::StatusOr<GitLogin> ReadGitLogin(Database& database, const Vault& vault,
                                      const std::string& repository, const std::string& url) {
  const absl::StatusOr<v1::Repo> repo = ReadRepo(database, repository);
  if (absl::IsNotFound(repo.status())) return GitLogin();
  RETURN_IF_ERROR(repo.status());
  if (!SameHost(repo->url(), url) || UrlScheme(repo->url()) != UrlScheme(url)) return GitLogin();
  GitLogin login = {.user = repo->git_user()};
  ASSIGN_OR_RETURN(login.token, ReadCredential(database, vault, repository, kGitToken));
  ASSIGN_OR_RETURN(login.ssh_key, ReadCredential(database, vault, repository, kSshKey));
  return login;
}

}  // namespace buildml::server
