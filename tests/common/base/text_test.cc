// Text, paths and image names: everything that parses a string and touches nothing.

#include "common/base/text.h"

#include <random>
#include <span>

#include "absl/strings/str_join.h"
#include "common/base/image_reference.h"
#include "common/base/paths.h"
#include "tests/support/testing.h"

namespace buildml {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using Words = std::vector<std::string>;
using Parts = std::span<const std::string>;

TEST_CASE("UTF-8 is checked strictly") {
  for (const char* text : {"", "é€😀", "\xf4\x8f\xbf\xbf"}) CHECK(IsUtf8(text));
  for (const char* text : {"\x80", "\xc0\xaf", "\xe0\x80\xaf", "\xf0\x80\x80\xaf", "\xed\xa0\x80",
                           "\xf4\x90\x80\x80", "\xe2\x82", "\xe2(("}) {
    CHECK_FALSE(IsUtf8(text));
    CHECK(IsUtf8(Printable(text)));
  }
}

TEST_CASE("printable text cannot steer a terminal") {
  CHECK(Printable("é\x1b[2J\n\x7f\xc2\x9b\xff") == R"(é\x1b[2J\x0a\x7f\xc2\x9b\xff)");
  CHECK(PrintableLines("a\tb\r\n") == "a\tb\\x0d\n");
  CHECK(Printable(std::string(1, '\0')) == "\\x00");
}

TEST_CASE("long text is cut between characters") {
  CHECK(Shorten("a€", 4) == "a€");
  CHECK(Shorten("a€", 3) == "a...");
  CHECK(Shorten("a€b", 4) == "a€...");
  CHECK(Shorten("\x80\x80", 1) == "...");
  CHECK(Quote("a\nb", 2) == R"("a\x0a...")");
  const std::string text(1000, 'a');
  CHECK(Shorten(text) == text.substr(0, kUsualExcerpt) + "...");
  CHECK(Shorten(text, kWholeText) == text);
}

TEST_CASE("only a likely typo gets a suggestion") {
  const Words keys = {"image", "timeout", "needs", "env"};
  for (const char* typo : {"timout", "TIMEOUT", "tiemout", "timeouts"}) {
    CHECK(DidYouMean(typo, keys) == "; did you mean \"timeout\"?");
  }
  for (const char* word : {"", "os", "container"}) CHECK(DidYouMean(word, keys).empty());
}

TEST_CASE("lists, counts and plain names") {
  CHECK(ListSome({"a", "b"}, 2) == "a, b");
  CHECK(ListSome({"a", "b", "c", "d"}, 2) == "a, b and 2 more");
  CHECK(Count(1, "job") == "1 job");
  CHECK(Count(0, "job") == "0 jobs");
  CHECK(IsMadeOf("", ""));
  CHECK(IsMadeOf("a/B9", "/"));
  CHECK_FALSE(IsMadeOf("é", "/"));
  CHECK_FALSE(IsMadeOf(std::string(1, '\0'), "/"));
  CHECK(IsPlainName("_gpu-1.a", 8));
  for (const char* name : {"", "..", "-rf", "a/b", "a b", "é", "ninechars"}) {
    CHECK_FALSE(IsPlainName(name, 8));
  }
}

TEST_CASE("a relative path stays inside its folder") {
  CHECK(Ok(CleanRelativePath("./a//..b/./c/")) == "a/..b/c");
  CHECK(Ok(CleanRelativePath(".")).empty());
  CHECK_THAT(ErrorOf(CleanRelativePath("/a")), Has("is absolute"));
  CHECK_THAT(ErrorOf(CleanRelativePath("a/../b")), Has("uses \"..\""));
  CHECK_THAT(ErrorOf(CleanRelativePath(std::string("a\0b", 3))), Has("NUL"));
  CHECK(IsContainedPath("a/.b"));
  for (const char* path : {"", ".", "a/", "a//b", "../a", "/a"}) CHECK_FALSE(IsContainedPath(path));
}

TEST_CASE("the last pattern that matches decides") {
  const PathFilter filter =
      Ok(PathFilter::Parse(Words{"src/", "!**/*.md", "src/[a-c]?.md", "*lrc", "app/[id]"}));
  for (const char* path : {"src/x/y.cc", "src/b1.md", ".bazelrc", "app/[id]/page"}) {
    CHECK(filter.Selects(path));
  }
  for (const char* path : {"src/x/y.md", "src/d1.md", "srcs/y.cc", "a/.bazelrc"}) {
    CHECK_FALSE(filter.Selects(path));
  }
  for (const char* bad : {"", "!", "/a", "!../a"}) CHECK_FALSE(PathFilter::Parse(Words{bad}).ok());
}

bool NaivePartMatches(absl::string_view pattern, absl::string_view part) {
  if (pattern.empty()) return part.empty();
  if (pattern[0] == '*' && NaivePartMatches(pattern.substr(1), part)) return true;
  if (part.empty()) return false;
  if (pattern[0] == '*') return NaivePartMatches(pattern, part.substr(1));
  return (pattern[0] == '?' || pattern[0] == part[0]) &&
         NaivePartMatches(pattern.substr(1), part.substr(1));
}

// `if_path_ends` is the answer when the path runs out first: a longer one could still match.
bool NaiveMatches(Parts pattern, Parts path, bool if_path_ends) {
  if (pattern.empty()) return true;
  if (pattern[0] == "**" && NaiveMatches(pattern.subspan(1), path, if_path_ends)) return true;
  if (path.empty()) return if_path_ends;
  if (pattern[0] == "**") return NaiveMatches(pattern, path.subspan(1), if_path_ends);
  return NaivePartMatches(pattern[0], path[0]) &&
         NaiveMatches(pattern.subspan(1), path.subspan(1), if_path_ends);
}

TEST_CASE("patterns agree with a matcher that tries every split") {
  std::mt19937 random(GENERATE(1U, 2U));
  const auto draw = [&random](const Words& choices) {
    Words parts(1 + random() % 6);
    for (std::string& part : parts) part = choices[random() % choices.size()];
    return parts;
  };
  for (int round = 0; round < 5000; ++round) {
    const Words wanted = draw({"a", "b", "**", "**", "*", "?", "a*", "*b", "?*a"});
    const Words parts = draw({"a", "a", "b", "ab", "ba", ".a"});
    const PathPattern pattern = Ok(PathPattern::Parse(absl::StrJoin(wanted, "/")));
    const std::string path = absl::StrJoin(parts, "/");
    CAPTURE(pattern.text(), path);
    REQUIRE(pattern.Matches(path) == NaiveMatches(wanted, parts, false));
    REQUIRE(pattern.MayMatchUnder(path) == NaiveMatches(wanted, parts, true));
  }
}

TEST_CASE("an image name splits into its parts") {
  const std::string digest = "sha256:" + std::string(64, 'a');
  const auto parts = [](const std::string& text) {
    const ImageReference image = Ok(ImageReference::Parse(text));
    return Words{image.host, image.name, image.tag, image.digest};
  };
  CHECK(parts("python") == Words{"", "python", "latest", ""});
  CHECK(parts("team/app:3.10") == Words{"", "team/app", "3.10", ""});
  CHECK(parts("localhost/a@" + digest) == Words{"localhost", "a", "", digest});
  CHECK(parts("Reg.Example:50/a/b:V1@" + digest) == Words{"reg.example:50", "a/b", "V1", digest});
  CHECK(parts("[::1]:5000/a") == Words{"[::1]:5000", "a", "latest", ""});
  for (const char* bad : {"", "App", "a:", "a:1+cu12", "a//b", "a/", "-a", "--x.y/a", "a b",
                          "a@sha256:12", "a@", "http://reg.example/a", "reg.example:port/a"}) {
    CAPTURE(bad);
    CHECK_THAT(ErrorOf(ImageReference::Parse(bad)), Has("is not an image name"));
  }
}

TEST_CASE("an image is recognised under the names that engines give it") {
  const auto names = [](const std::string& wanted, const std::string& held) {
    return Ok(ImageReference::Parse(wanted)).Names(Ok(ImageReference::Parse(held)));
  };
  const std::string digest = "@sha256:" + std::string(64, 'a');
  CHECK(names("python:3", "docker.io/library/python:3"));
  CHECK(names("app", "localhost/app:latest"));
  CHECK(names("app:1" + digest, "app" + digest));
  CHECK_FALSE(names("app:1" + digest, "app:1"));
  CHECK_FALSE(names("app:1", "app:2"));
  CHECK_FALSE(names("app", "reg.example/app"));
  CHECK_FALSE(names("docker.io/app", "localhost/app"));
}

TEST_CASE("a registry has one spelling") {
  const auto full = [](const char* text) { return Ok(ImageReference::Parse(text)).FullTag(); };
  for (const char* text : {"a", "index.docker.io/a", "registry-1.docker.io:443/library/a:latest"}) {
    CHECK(full(text) == "docker.io/library/a:latest");
  }
  CHECK(full("R.example.:05000/a:1") == "r.example:5000/a:1");
  CHECK(full("hub:443/a:1") == "hub:443/a:1");
  CHECK(full("hub./a:1") == "hub./a:1");
  CHECK(full("localhost./a:1") == "localhost/a:1");
  CHECK(full("[::1]:05/a:1") == "[::1]:5/a:1");
}

TEST_CASE("a folder holds itself and what lies in it, and not its longer neighbour") {
  CHECK(IsAtOrUnder("a", "a"));
  CHECK(IsAtOrUnder("a/b", "a/"));
  CHECK(IsAtOrUnder("/a", "/"));
  CHECK_FALSE(IsAtOrUnder("ab", "a"));
}

}  // namespace
}  // namespace buildml
