#include "agent/workspace/outputs.h"

#include <unistd.h>

#include "absl/strings/str_join.h"
#include "agent/os/files.h"
#include "agent/os/pipes.h"
#include "agent/workspace/values.h"
#include "tests/support/deep_tree.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;

class Workspace {
 public:
  Workspace() {
    PutFile(view.folder / "dist/a.whl", "aaa");
    PutFile(view.folder / ".git/HEAD", "head");
    PutFile(top.path() / "cache/stats", "s");
    PutFile(top.path() / "private/key", "k");
    Ok(MakeDirectories(view.folder / "cc"));
  }

  void Link(const std::string& path, const Path& target) const {
    create_symlink(target, view.folder / path);
  }
  FoundOutputs Find(const std::vector<std::string>& patterns, Bytes limit = Bytes(0)) const {
    return FindOutputs(view, Ok(PathFilter::Parse(patterns)), limit);
  }
  std::string Paths(const std::vector<std::string>& patterns) const {
    const FoundOutputs found = Find(patterns);
    Ok(found.problem);
    return absl::StrJoin(found.files, " ", [](std::string* out, const OutputFile& output) {
      *out += output.file.path();
    });
  }
  std::string Problem(const std::vector<std::string>& patterns) const {
    return ErrorOf(Find(patterns).problem);
  }

  const TempDir top = Ok(TempDir::Create());
  const WorkspaceView view = {.folder = top.path() / "workspace",
                              .workdir = "/job/src",
                              .caches = {{"cc", top.path() / "cache"}}};
};

TEST_CASE_METHOD(Workspace, "outputs leave out .git and caches unless they are named") {
  PutFile(view.folder / "dist/b.tmp", "");
  CHECK(Paths({"**", "!**/*.tmp"}) == "dist/a.whl");
  CHECK(Paths({"cc/*", ".git/HEAD"}) == ".git/HEAD cc/stats");
  CHECK_FALSE(Find({"cc/*"}).files.at(0).disposable);
}

TEST_CASE_METHOD(Workspace, "an output is not read through a symlink that came after the search") {
  PutFile(view.folder / "dist/key", "mine");
  PutFile(top.path() / "cache/sub/key", "mine");
  const FoundOutputs found = Find({"dist/key", "cc/sub/key"});
  REQUIRE(found.files.size() == 2);
  for (const OutputFile& output : found.files) {
    Ok(output.Open());
    Ok(RemoveTree(output.source.parent_path()));
    Ok(MakeSymlink(top.path() / "private", output.source.parent_path()));
    CHECK_FALSE(output.Open().ok());
  }
  CHECK_FALSE(view.Open("dist").ok());
}

TEST_CASE_METHOD(Workspace, "a pattern that matches nothing lists what is there") {
  const FoundOutputs found = Find({"dist/*.whl", "dist/*.tar"});
  CHECK(found.files.size() == 1);
  CHECK_THAT(ErrorOf(found.problem), Has("\"dist/*.tar\" matched nothing; \"dist\" holds a.whl"));
  CHECK_THAT(Problem({"build/x"}), Has("the workspace holds") && Has("dist/a.whl") && !Has("HEAD"));
}

TEST_CASE_METHOD(Workspace, "only an optional pattern may match nothing") {
  const PathFilter patterns = Ok(PathFilter::Parse(std::vector<std::string>{"dist/*", "logs/*"}));
  const FoundOutputs found = FindOutputs(view, patterns, Bytes(0), {}, {"logs/*"});
  Ok(found.problem);
  CHECK(found.files.size() == 1);
  CHECK_THAT(ErrorOf(FindOutputs(view, patterns, Bytes(0), {}, {"dist/*"}).problem),
             Has("\"logs/*\" matched nothing"));
}

TEST_CASE_METHOD(Workspace, "symlinks inside the workspace are followed as the job saw them") {
  Link("relative", "dist/../dist/a.whl");
  Link("absolute", "/job/src/dist");
  Link("around", "../src/dist/a.whl");
  Link("dist/up", "..");
  CHECK(Paths({"**"}) == "absolute/a.whl around dist/a.whl relative");
  CHECK(Find({"absolute/a.whl"}).files.at(0).source == view.folder / "dist/a.whl");
}

TEST_CASE_METHOD(Workspace, "symlinks that lead out are refused, but only when asked for") {
  Link("file", top.path() / "private/key");
  Link("folder", "../private");
  Link("hop", "folder/key");
  Link("dangling", "nowhere");
  Link("loop", "loop");
  for (const char* pattern : {"file", "folder", "folder/*", "hop"}) {
    CHECK_THAT(Problem({pattern}), Has("leads out of the workspace"));
    CHECK(Find({pattern}).files.empty());
  }
  CHECK_THAT(Problem({"dangling"}), Has("leads to nothing"));
  CHECK_THAT(Problem({"loop"}), Has("circle"));
  CHECK(Paths({"**/*.whl"}) == "dist/a.whl");
}

TEST_CASE_METHOD(Workspace, "odd, large and too many outputs are refused") {
  Ok(MakeFifo(view.folder / "pipe", 0600));
  CHECK_THAT(Problem({"pipe"}), Has("is a pipe"));
  PutFile(view.folder / "odd/\xff", "");
  CHECK_THAT(Problem({"odd"}), Has("not UTF-8"));
  CHECK_THAT(ErrorOf(Find({"dist"}, Bytes(2)).problem), Has("past the artifact limit"));
  Ok(Find({"dist"}, Bytes(3)).problem);
  Ok(MakeDirectories(view.folder / "many"));
  for (size_t i = 0; i < kMaxOutputFiles; ++i) {
    create_hard_link(view.folder / "dist/a.whl", view.folder / "many" / std::to_string(i));
  }
  Ok(Find({"many"}).problem);
  CHECK_THAT(Problem({"many", "dist"}), Has("limit of 10000 files"));
}

TEST_CASE_METHOD(Workspace, "symlinks cannot multiply the files to look through without bound") {
  Ok(MakeDirectories(view.folder / "many"));
  Ok(MakeDirectories(view.folder / "links"));
  for (int i = 0; i <= 1000; ++i) {
    create_hard_link(view.folder / "dist/a.whl", view.folder / "many" / std::to_string(i));
    Link("links/" + std::to_string(i), "../many");
  }
  CHECK_THAT(Problem({"links/*/absent"}), Has("lead to too many files"));
}

TEST_CASE_METHOD(Workspace, "an output with too long a path is named, and never left out") {
  const Fd near = testing::NestFolders(view.folder / "d", std::string(99, 'n'), 30);
  testing::PutFileIn(near, std::string(70, 'f'));
  CHECK(Paths({"d"}).size() == kMaxOutputPath);
  testing::PutFileIn(near, std::string(71, 'f'));
  CHECK_THAT(Problem({"d"}), Has("/.../") && Has("fff\" has a path of 3073 bytes, past the limit"));

  const Fd far = testing::NestFolders(view.folder / "deep", std::string(20, 'n'), 300);
  testing::PutFileIn(far, "leaf");
  CHECK_THAT(Problem({"deep"}), Has("n/leaf\" has a path of 6309 bytes"));
  CHECK_THAT(Problem({"**/leaf", "dist"}), Has("n/leaf"));
  // A deep tree that holds no output does no harm.
  CHECK(Paths({"**/*.whl"}) == "dist/a.whl");
  REQUIRE(symlinkat("/job/src/dist", far.get(), "link") == 0);
  CHECK_THAT(Problem({"**/*.whl"}), Has("n/link\" is a symlink") && Has("too long to follow"));
  CHECK(Paths({"**/*.whl", "!deep"}) == "dist/a.whl");
}

TEST_CASE_METHOD(Workspace, "the paths of all outputs together are bounded") {
  const Fd folder = testing::NestFolders(view.folder / "d", std::string(203, 'n'), 10);
  // Each path has 2,048 bytes.
  for (int i = 0; i < 2048; ++i) testing::PutFileIn(folder, std::to_string(100000 + i));
  Ok(Find({"d"}).problem);
  CHECK_THAT(Problem({"d", "dist"}), Has("paths are past the limit of 4"));
}

TEST_CASE_METHOD(Workspace, "a search that is cancelled gives no files") {
  const PathFilter all = Ok(PathFilter::Parse(std::vector<std::string>{"**"}));
  int asked = 0;
  const FoundOutputs found = FindOutputs(view, all, Bytes(0), {}, {}, [&] { return ++asked > 8; });
  CHECK(absl::IsCancelled(found.problem));
  CHECK(found.files.empty());
}

TEST_CASE("values are lines or blocks") {
  CHECK(Ok(ParseValues("a=0\na=b=<<c\r\n\nempty=\ntext<<END\r\nx=1\n\ny\nEND\nlast=1")) ==
        Values{{"a", "b=<<c"}, {"empty", ""}, {"text", "x=1\n\ny"}, {"last", "1"}});
  CHECK_THAT(ErrorOf(ParseValues("a=1\noops\n")), Has("line 2") && Has("oops"));
  CHECK_THAT(ErrorOf(ParseValues("=1")), Has("line 1"));
  CHECK_THAT(ErrorOf(ParseValues("a<<E\n1\n")), Has("never ends"));
  CHECK_THAT(ErrorOf(ParseValues("a=1\nb=\xff")), Has("line 2") && Has("UTF-8"));
}

TEST_CASE_METHOD(Workspace, "the values file is not trusted") {
  CHECK(Ok(ReadValues(view.folder / "removed")).empty());
  Link("link", top.path() / "private/key");
  CHECK_THAT(ErrorOf(ReadValues(view.folder / "link")), Has("not a regular file"));
  Ok(MakeFifo(view.folder / "pipe", 0600));
  CHECK_THAT(ErrorOf(ReadValues(view.folder / "pipe")), Has("not a regular file"));
  PutFile(view.folder / "large", "a=" + std::string(65535, 'x'));
  CHECK_THAT(ErrorOf(ReadValues(view.folder / "large")), Has("64 KiB"));
}

}  // namespace
}  // namespace buildml::agent
