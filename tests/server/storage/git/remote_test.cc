#include "server/storage/git/remote.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;

TEST_CASE("only URLs that git can fetch, with no password, are accepted") {
  for (const char* url : {"https://git.example/a/b.git", "ssh://git@git.example:22/a", "/srv/a",
                          "git@git.example:a/b", "git://git.example/a", "file:///srv/a"}) {
    CAPTURE(url);
    CHECK(CheckUrl(url).ok());
  }
  for (const char* url : {"", "a/b", "../a", "ftp://git.example/a", "helper::a", "-x:a", "/a\nb"}) {
    CAPTURE(url);
    CHECK_THAT(ErrorOf(CheckUrl(url)), Has("is not an https"));
  }
  const std::string refusal = ErrorOf(CheckUrl("https://me:hunter2@git.example/a"));
  CHECK_THAT(refusal, Has("password") && !Has("hunter2"));
  CHECK(IsLocalUrl("/srv/a"));
  CHECK(IsLocalUrl("file:///srv/a"));
  CHECK_FALSE(IsLocalUrl("git.example:/srv/a"));
}

TEST_CASE("the spellings of one repository are equal") {
  for (const char* url : {"https://git.example/a/b", "https://me@GIT.example/a/b.git/",
                          "git@git.example:a/b.git", "ssh://git@git.example/a/b"}) {
    CHECK(CanonicalUrl(url) == "git.example/a/b");
  }
  CHECK(CanonicalUrl("/srv/a/.git") == CanonicalUrl("file:///srv/a"));
  CHECK(CanonicalUrl("/srv/a") != CanonicalUrl("/srv/A"));
}

TEST_CASE("a submodule's URL may be relative to its parent's") {
  CHECK(ResolveUrl("https://git.example/a/b.git", "../c.git") == "https://git.example/a/c.git");
  CHECK(ResolveUrl("https://git.example/a/b/", "../../d/c") == "https://git.example/d/c");
  CHECK(ResolveUrl("git@git.example:a/b", "../../d/c") == "git@git.example:d/c");
  CHECK(ResolveUrl("/srv/a", "./c") == "/srv/a/c");
  CHECK(ResolveUrl("/srv/a", "../../../c") == "/c");
  CHECK(ResolveUrl("/srv/a", "https://git.example/c") == "https://git.example/c");
}

TEST_CASE("a ref is a name, and not an option or a revision") {
  for (const char* ref : {"main", "release/2.1", "refs/pull/7/head", "v1.0+cu128"}) {
    CAPTURE(ref);
    CHECK(CheckRefName(ref).ok());
  }
  for (const char* ref : {"", "-f", "+a", "a:b", "a b", "main~1", "a..b", "a@{1}", "a*", "a\n"}) {
    CAPTURE(ref);
    CHECK_FALSE(CheckRefName(ref).ok());
  }
}

TEST_CASE("a protected pattern means branches unless it starts with refs/") {
  v1::Repo repo;
  for (const char* pattern : {"main", "release/*", "team/**", "refs/tags/v*"}) {
    repo.add_protected_refs(pattern);
  }
  for (const char* ref :
       {"refs/heads/main", "refs/heads/release/2.1", "refs/heads/team/a/b", "refs/tags/v1"}) {
    CAPTURE(ref);
    CHECK(IsProtected(repo, ref));
  }
  for (const char* ref : {"", "main", "refs/tags/main", "refs/heads/main2", "refs/heads/x/main",
                          "refs/heads/release/2.1/fix", "refs/heads/v1", "refs/heads/refs/tags/v1",
                          "refs/pull/1/head"}) {
    CAPTURE(ref);
    CHECK_FALSE(IsProtected(repo, ref));
  }
}

TEST_CASE("only a remote that is unavailable is asked again") {
  const RetryPolicy policy = {.tries = 3, .delay = absl::ZeroDuration()};
  int calls = 0;
  const auto fail = [&](int times, const absl::Status& status) {
    calls = 0;
    return WithRetries(policy, [&] { return ++calls <= times ? status : absl::OkStatus(); });
  };
  CHECK(fail(2, absl::UnavailableError("down")).ok());
  CHECK(fail(3, absl::UnavailableError("down")) ==
        absl::FailedPreconditionError("down (tried 3 times)"));
  CHECK(calls == 3);
  CHECK(absl::IsNotFound(fail(1, absl::NotFoundError("no such ref"))));
  CHECK(calls == 1);
}

TEST_CASE("a pause between tries ends when the work is cancelled") {
  const RetryPolicy policy = {.tries = 2, .delay = absl::Hours(1)};
  int asked = 0;
  const auto fail = [] { return absl::UnavailableError("down"); };
  const auto cancelled = [&asked] {
    ++asked;
    return asked == 2;
  };
  CHECK(absl::IsCancelled(WithRetries(policy, fail, cancelled)));
}

TEST_CASE("a token in a URL is not registered") {
  CHECK_THAT(ErrorOf(CheckUrlToRegister("https://token@host.example/a")), Has("password or token"));
  CHECK(CheckUrlToRegister("git@host.example:a").ok());
}

}  // namespace
}  // namespace buildml::server
