#include "server/storage/git/checkouts.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

std::vector<v1::Repo> Registered() {
  std::vector<v1::Repo> repos;
  for (const auto& [name, url] : {std::pair{"app", "https://git.example/acme/app.git"},
                                  {"tools", "ssh://git@other.example/tools"},
                                  {"vault", "https://git.example/keep/vault"},
                                  {"folder", "/srv/folder"}}) {
    repos.emplace_back().set_name(name);
    repos.back().set_url(url);
    repos.back().add_credentials("git_token");
  }
  for (const char* pattern : {"tools", "https://git.example/acme/**", "https://far.example/*"}) {
    repos[0].add_may_check_out(pattern);
  }
  repos[0].add_fork_hosts("other.example");
  return repos;
}

absl::StatusOr<Mirrors::Remote> Wanted(const std::string& wanted,
                                       CheckoutRights rights = CheckoutRights::kListed) {
  return RemoteToCheckOut(Registered(), "app", rights, wanted);
}

bool IsAsStranger(const absl::StatusOr<Mirrors::Remote>& found) {
  const Mirrors::Remote remote = testing::Ok(found);
  return !remote.refusal.empty() && remote.login_of.empty() &&
         remote.mirror != Mirrors::Remote::OfUrl(remote.url).mirror;
}

TEST_CASE("what is listed is fetched with a login for its own host") {
  CHECK(testing::Ok(Wanted("tools")).login_of == "tools");
  CHECK(testing::Ok(Wanted("git@other.example:tools.git")).login_of == "tools");
  const Mirrors::Remote sibling = testing::Ok(Wanted("git@git.example:acme/lib.git"));
  CHECK(sibling.login_of == "app");
  CHECK(sibling.url == "https://git.example/acme/lib.git");
  CHECK(testing::Ok(Wanted("https://far.example/lib")).login_of.empty());
}

TEST_CASE("anything else is fetched as a stranger would") {
  for (const char* wanted :
       {"vault", "https://git.example/keep/vault.git", "https://git.example/acme/../keep/vault",
        "https://git.example/acme/%2e%2e/keep/vault", "https://far.example/a/b"}) {
    CAPTURE(wanted);
    CHECK(IsAsStranger(Wanted(wanted)));
  }
  CHECK(testing::Ok(Wanted("git@git.example:keep/x")).url == "https://git.example/keep/x");
  for (const char* wanted : {"folder", "/srv/other", "file://git.example/acme/app.git"}) {
    CAPTURE(wanted);
    CHECK(absl::IsPermissionDenied(Wanted(wanted).status()));
    CHECK(Wanted(wanted, CheckoutRights::kAll).ok());
  }
}

TEST_CASE("a fork is a stranger to its own repository, and to what is listed") {
  CHECK(testing::Ok(Wanted("app")).login_of == "app");
  CHECK(IsAsStranger(Wanted("app", CheckoutRights::kNone)));
  CHECK(IsAsStranger(Wanted("git@git.example:acme/app.git", CheckoutRights::kNone)));
  CHECK(IsAsStranger(Wanted("tools", CheckoutRights::kNone)));
  CHECK(IsAsStranger(Wanted("https://git.example/acme/lib", CheckoutRights::kNone)));
  CHECK_THAT(testing::ErrorOf(Wanted("https://far.example/lib", CheckoutRights::kNone)),
             testing::Has("--fork-host far.example"));
}

TEST_CASE("a fetch that fails tells a stranger nothing of the URL") {
  const TempDir folder = testing::Ok(TempDir::Create());
  Mirrors mirrors(folder.path() / "git");
  testing::Ok(mirrors.Init());
  const std::string url = (folder.path() / "unannounced").string();
  const auto error = [&mirrors](const Mirrors::Remote& remote) {
    return testing::ErrorOf(mirrors.DefaultBranch(remote));
  };
  CHECK_THAT(error(Mirrors::Remote::OfUrl(url)), testing::Has("unannounced"));
  CHECK(error(Mirrors::Remote::OfPublicUrl(url, "ask")) ==
        "its host does not answer, or answers with an error");
}

TEST_CASE("ssh is given the key in a private file, whatever the folder is called") {
  const TempDir folder = testing::Ok(TempDir::Create());
  const Path scratch = folder.path() / "it's $here";
  testing::Ok(MakeDirectories(scratch));
  Command git;
  testing::Ok(UseLogin({.ssh_key = "KEY"}, "git@git.example:a", scratch, scratch / "hosts", git));
  CHECK(testing::Ok(ReadFile(scratch / "key")) == "KEY\n");
  CHECK(std::filesystem::status(scratch / "key").permissions() == std::filesystem::perms(0600));
  // With -G, ssh prints its settings and connects to nothing.
  git.argv = {"sh", "-c", git.env.at("GIT_SSH_COMMAND") + " -F /dev/null -G git.example"};
  const std::string settings = testing::Ok(RunChecked(git));
  CHECK_THAT(settings, testing::Has("\nidentityfile " + (scratch / "key").string() + "\n"));
  CHECK_THAT(settings, testing::Has("\nuserknownhostsfile " + (scratch / "hosts").string() + "\n"));
}

}  // namespace
}  // namespace buildml::server
