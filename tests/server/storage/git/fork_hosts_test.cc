#include "server/storage/git/fork_hosts.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

v1::Repo ForkedRepo(const std::string& url) {
  v1::Repo repo;
  repo.set_name("app");
  repo.set_url(url);
  repo.add_fork_hosts("Files.example");
  repo.add_fork_hosts("mirror.example:8443");
  return repo;
}

TEST_CASE("a fork reaches its forge and the listed hosts, on their own ports") {
  const v1::Repo repo = ForkedRepo("https://git.example/acme/app");
  for (const char* host :
       {"git.example", "GIT.example:443", "files.example:80", "mirror.example:8443"}) {
    CAPTURE(host);
    CHECK(CheckForkMayReach(repo, host).ok());
  }
  for (const char* host : {"", "git.example:8080", "a.git.example", "mirror.example"}) {
    CAPTURE(host);
    CHECK(absl::IsPermissionDenied(CheckForkMayReach(repo, host)));
  }
  CHECK_THAT(testing::ErrorOf(CheckForkMayReach(repo, "other.example:81")),
             testing::Has("buildctl-ml repo set app --fork-host other.example:81"));
  CHECK(CheckForkMayReach(ForkedRepo("ssh://git@git.example:2222/app"), "git.example").ok());
  CHECK(!CheckForkMayReach(ForkedRepo("http://git.example:3000/app"), "git.example").ok());
  CHECK(!CheckForkMayReach(ForkedRepo("/srv/app"), "").ok());
}

TEST_CASE("a fork's URL cannot seem to be on one host and lead to another") {
  const v1::Repo repo = ForkedRepo("https://git.example/acme/app");
  CHECK(CheckForkMayFetch(repo, "https://someone@git.example/lib").ok());
  for (const char* url :
       {"https://other.example#@git.example/lib", "https://other.example?@git.example/lib",
        "https://other.example\\@git.example/lib", "https://git.example@other.example/lib",
        "file://git.example/srv/lib", "/srv/lib"}) {
    CAPTURE(url);
    CHECK(absl::IsPermissionDenied(CheckForkMayFetch(repo, url)));
  }
}

}  // namespace
}  // namespace buildml::server
