#include "server/grants/privileges.h"
#include "server/grants/registry_access.h"
#include "server/grants/vault.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

RegistryRule Rule(const std::string& prefix, const std::string& password, RegistryRule::Use use,
                  std::vector<std::string> repositories = {}) {
  RegistryRule rule = {.repositories = std::move(repositories), .unprotected = use};
  rule.login.set_prefix(prefix);
  rule.login.set_username("user");
  rule.login.set_password(password);
  return rule;
}

TEST_CASE("a run gets the password of the longest prefix that serves it, or none") {
  const std::vector<RegistryRule> rules = {
      Rule("r.example", "wide", RegistryRule::Use::kPull),
      Rule("r.example/release", "other's", RegistryRule::Use::kPush, {"other"}),
      Rule("r.example/release", "narrow", RegistryRule::Use::kNone),
  };
  const auto password = [&rules](const char* repository, const char* scope, const char* image) {
    const auto logins = RegistryAccess(rules, repository, scope).LoginsFor({image});
    return logins.empty() ? "no login" : logins.front().password();
  };
  CHECK(password("app", kProtectedScope, "r.example/release/app:1") == "narrow");
  CHECK(password("other", kProtectedScope, "r.example/release/app:1") == "other's");
  CHECK(password("app", "user:admin", "r.example/release/app:1") == "narrow");
  CHECK(password("app", "refs/heads/x", "r.example/release/app:1").empty());
  CHECK(password("app", "refs/heads/x", "r.example/released:1") == "wide");
  CHECK(password("app", kProtectedScope, "r.example.org/app:1") == "no login");

  const ImageReference image = Ok(ImageReference::Parse("r.example/app:1"));
  CHECK(RegistryAccess(rules, "app", kProtectedScope).CheckPush(image).ok());
  CHECK_THAT(ErrorOf(RegistryAccess(rules, "app", "refs/heads/x").CheckPush(image)),
             Has("unprotected: push"));
}

TEST_CASE("a fork's run gets no password and pushes nowhere, whatever the rules allow") {
  const std::vector<RegistryRule> rules = {Rule("r.example", "open", RegistryRule::Use::kPush)};
  const RegistryAccess fork(rules, "app", "fork:refs/pull/1/head");
  CHECK(fork.Logins().at(0).password().empty());
  CHECK(fork.LoginsFor({"r.example/app:1"}).at(0).password().empty());
  for (const char* image : {"r.example/app:1", "unlisted.example/app:1"}) {
    CHECK_THAT(ErrorOf(fork.CheckPush(Ok(ImageReference::Parse(image)))), Has("a fork's run"));
  }
}

TEST_CASE("a sealed secret opens only under its own key, name and repository") {
  const TempDir folder = Ok(TempDir::Create());
  v1::Secret secret;
  secret.set_name("TOKEN");
  const std::string value("two\nlines\0", 10);
  SealedSecret sealed = Ok(Ok(Vault::Open(folder.path() / "key")).Seal(secret, value));
  CHECK_THAT(sealed.sealed, !Has("lines"));
  const Vault vault = Ok(Vault::Open(folder.path() / "key"));
  CHECK(Ok(vault.Unseal(sealed)) == value);
  CHECK_THAT(ErrorOf(vault.Seal(secret, "abc")), Has("from 4 bytes"));
  CHECK_THAT(ErrorOf(Ok(Vault::Open(folder.path() / "other")).Unseal(sealed)), Has("set it again"));

  SECTION("name") { sealed.secret.set_name("OTHER"); }
  SECTION("repository") { sealed.secret.set_repository("app"); }
  SECTION("bytes") { sealed.sealed[13] ^= 1; }
  SECTION("length") { sealed.sealed.resize(5); }
  CHECK_FALSE(vault.Unseal(sealed).ok());
}

TEST_CASE("only runs that may have protected secrets reach the pools of releases") {
  using Pools = std::vector<std::string>;
  v1::Repo repo;
  CHECK(Privileges(repo, "user:admin", true).Pools().empty());
  repo.add_protected_pools("release");
  for (const char* scope : {"refs/heads/topic", "tree:ci", "commit:c0ffee"}) {
    CHECK(Privileges(repo, scope, true).Pools() == Pools{"default"});
  }
  repo.add_unprotected_pools("shared");
  CHECK(Privileges(repo, "tree:ci", false).Pools() == Pools{"shared"});
  CHECK(Privileges(repo, "user:admin", true).Pools() == Pools{"release"});
}

}  // namespace
}  // namespace buildml::server
