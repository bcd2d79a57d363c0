#include "server/storage/git/query_cache.h"

#include <string>
#include <vector>

#include "server/storage/git/mirrors.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

// A remote with one commit on main, and a mirror of it.
struct Mirrored {
  Mirrored() {
    Ok(upstream.Git({"fast-import", "--quiet"},
                    {.input = "commit refs/heads/main\ncommitter t <t> 0 +0000\ndata 0\n"}));
    Ok(mirrors.Init());
    Update();
  }
  void Update() { Ok(mirrors.Update(remote)); }

  const TempDir folder = Ok(TempDir::Create());
  const git::Repository upstream = Ok(git::Repository::OpenMirror(folder.path() / "remote"));
  const Mirrors::Remote remote = Mirrors::Remote::OfUrl(upstream.git_dir().string());
  Mirrors mirrors{folder.path() / "mirrors"};
};

TEST_CASE_METHOD(Mirrored, "an answer about a mirror is remembered until a fetch brings news") {
  int asked = 0;
  const auto count = [&asked](const git::Repository&) { return std::to_string(++asked); };
  const auto fail = [](const git::Repository&) { return absl::UnknownError("git failed"); };
  CHECK_FALSE(mirrors.Cached(remote.mirror, "a", fail).ok());
  CHECK(Ok(mirrors.Cached(remote.mirror, "a", count)) == "1");
  CHECK(Ok(mirrors.Cached(remote.mirror, "b", count)) == "2");
  Update();
  CHECK(Ok(mirrors.Cached(remote.mirror, "a", count)) == "1");
  Ok(upstream.Git({"branch", "topic", "main"}));
  Update();
  CHECK(Ok(mirrors.Cached(remote.mirror, "a", count)) == "3");
}

TEST_CASE_METHOD(Mirrored, "an answer that a fetch overtook is not given again") {
  const auto overtaken = [this](const git::Repository&) {
    Ok(upstream.Git({"branch", "topic", "main"}));
    Update();
    return std::string("old");
  };
  const auto afresh = [](const git::Repository&) { return std::string("new"); };
  CHECK(Ok(mirrors.Cached(remote.mirror, "a", overtaken)) == "old");
  CHECK(Ok(mirrors.Cached(remote.mirror, "a", afresh)) == "new");
}

TEST_CASE_METHOD(Mirrored, "a commit's tags follow the remote's") {
  using Names = std::vector<std::string>;
  const auto tags = [this] {
    v1::Checkout checkout;
    checkout.set_mirror(remote.mirror);
    checkout.set_commit(Ok(mirrors.Resolve(remote, "main")).commit);
    Ok(mirrors.AddTags(checkout));
    Names names;
    for (const v1::Tag& tag : checkout.tags()) names.push_back(tag.name());
    return names;
  };
  CHECK(tags().empty());
  Ok(upstream.Git({"update-ref", "refs/tags/v1", "refs/heads/main"}));
  CHECK(tags() == Names{"v1"});
  CHECK(tags() == Names{"v1"});
  Ok(upstream.Git({"update-ref", "-d", "refs/tags/v1"}));
  CHECK(tags().empty());
}

TEST_CASE_METHOD(Mirrored, "fetched refs are packed, even after a git was killed while packing") {
  const Path mirror = Ok(mirrors.Open(remote.mirror)).git_dir();
  Ok(WriteFile(mirror / "packed-refs.new", ""));
  Ok(mirrors.Init());
  Ok(upstream.Git({"branch", "topic", "main"}));
  Update();
  CHECK_FALSE(Exists(mirror / "refs/heads/topic"));
  CHECK_THAT(Ok(ReadFile(mirror / "packed-refs")), testing::Has(" refs/heads/topic\n"));
}

TEST_CASE("answers never take more than their room") {
  GitQueryCache answers(Bytes(10));
  answers.Remember("a", "1234");
  answers.Remember("too", "long to keep");
  answers.Remember("b", "1234");
  CHECK(answers.Find("a").value_or("") == "1234");
  CHECK_FALSE(answers.Find("too").has_value());
  answers.Remember("c", "");
  CHECK_FALSE(answers.Find("a").has_value());
  CHECK(answers.Find("c").has_value());
}

}  // namespace
}  // namespace buildml::server
