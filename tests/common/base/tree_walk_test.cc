#include "common/base/tree_walk.h"

#include <sys/resource.h>

#include <cerrno>
#include <set>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "tests/support/deep_tree.h"

namespace buildml {
namespace {

using testing::Ok;
using testing::PutFile;

// A folder in memory if there is one, since some disks take a millisecond to delete each folder.
TempDir FolderForDeepTree() {
  absl::StatusOr<TempDir> in_memory = TempDir::Create("/dev/shm");
  return Ok(in_memory.ok() ? std::move(in_memory) : TempDir::Create());
}

TEST_CASE("a tree of any depth is walked and removed with a few descriptors") {
  constexpr int kDepth = 10000;
  const TempDir top = FolderForDeepTree();
  const Path tree = top.path() / "tree";
  testing::PutFileIn(testing::NestFolders(tree, "n", kDepth), "leaf");
  rlimit before = {};
  REQUIRE(getrlimit(RLIMIT_NOFILE, &before) == 0);
  const rlimit few = {64, before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
  const absl::Cleanup restore = [&before] { setrlimit(RLIMIT_NOFILE, &before); };

  int visits = 0;
  int leaves = 0;
  const auto visit = [&visits](int, const char*) {
    ++visits;
    return WalkStep::kEnter;
  };
  const auto leave = [&leaves](int, const char*) { ++leaves; };
  CHECK(WalkTree(tree, {visit, leave}) == 0);
  CHECK(visits == kDepth + 2);
  CHECK(leaves == kDepth + 1);
  CHECK(WalkTree(tree, {.visit = [](int, const char*) { return WalkStep::kStop; }}) == ECANCELED);
  Ok(RemoveTree(tree));
  CHECK_FALSE(Exists(tree));
}

TEST_CASE("a walk stays in its tree when the folder that it is in is moved out") {
  const TempDir top = Ok(TempDir::Create());
  for (const std::string name : {"a", "b"}) {
    PutFile(top.path() / "tree" / name / ("in-" + name), "");
    PutFile(top.path() / "outside" / name / "private", "");
  }
  std::set<std::string> files;
  const auto visit = [&](int, const char* entry) {
    const std::string name = entry;
    if (name != "private" && !name.starts_with("in-")) return WalkStep::kEnter;
    if (files.empty())
      Ok(Rename(top.path() / "tree" / name.substr(3), top.path() / "outside/moved"));
    files.insert(name);
    return WalkStep::kNext;
  };
  CHECK(WalkTree(top.path() / "tree", {.visit = visit}) == 0);
  CHECK(files == std::set<std::string>{"in-a", "in-b"});
}

TEST_CASE("a walk that cannot climb back says that it left something out") {
  const TempDir top = Ok(TempDir::Create());
  PutFile(top.path() / "tree/a/leaf", "");
  rlimit before = {};
  REQUIRE(getrlimit(RLIMIT_NOFILE, &before) == 0);
  const auto visit = [&before](int, const char* entry) {
    if (std::string(entry) != "leaf") return WalkStep::kEnter;
    const rlimit none = {0, before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    return WalkStep::kNext;
  };
  const int error = WalkTree(top.path() / "tree", {.visit = visit});
  REQUIRE(setrlimit(RLIMIT_NOFILE, &before) == 0);
  CHECK(error == EMFILE);
}

TEST_CASE("over a thousand folders are made at once") {
  const TempDir top = FolderForDeepTree();
  std::string path = top.path();
  for (int level = 0; level < 1500; ++level) path += "/n";
  Ok(MakeDirectories(path));
  CHECK(Exists(path));
}

}  // namespace
}  // namespace buildml
