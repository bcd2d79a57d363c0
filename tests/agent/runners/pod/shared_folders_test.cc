#include "agent/runners/pod/shared_folders.h"

#include "agent/os/account.h"
#include "agent/os/files.h"
#include "agent/os/open_folder.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;

class Folders {
 public:
  Folders() {
    PutFile(own / "token", "private");
    Ok(MakeDirectories(staged));
    Ok(MakeDirectories(mounted));
  }

  static OpenFolder::Id IdOf(const Path& folder) { return Ok(OpenFolder::Open(folder)).id(); }

  const TempDir top = Ok(TempDir::Create());
  const Path own = top.path() / "own";
  const Path staged = top.path() / "staged";
  const Path mounted = top.path() / "mounted";
};

TEST_CASE_METHOD(Folders, "a shared folder gets the staged files and keeps its mount points") {
  PutFile(staged / "src/main.c", "main");
  PutFile(staged / "build/notes", "notes");
  PutFile(staged / "build/key", "hidden");
  PutFile(mounted / "build/key", "");
  Ok(MakeDirectories(staged / "build/cache"));
  Ok(MakeDirectories(mounted / "build/cache"));
  Ok(SetFileMode(mounted, 0777));
  Ok(SetFileMode(staged, 0700));
  const OpenFolder::Id whole = IdOf(mounted);
  const OpenFolder::Id cache = IdOf(mounted / "build/cache");

  Ok(ShareFolder(staged, mounted));
  CHECK(IdOf(staged) == whole);
  CHECK(IdOf(staged / "build/cache") == cache);
  CHECK(IsPrivateFolder(staged));
  CHECK(Ok(ReadFile(staged / "src/main.c")) == "main");
  CHECK(Ok(ReadFile(staged / "build/notes")) == "notes");
  CHECK(Ok(ReadFile(staged / "build/key")).empty());
}

TEST_CASE_METHOD(Folders, "sharing a folder follows no symlink on either side") {
  PutFile(staged / "folder/token", "source");
  PutFile(staged / "file", "source");
  Ok(MakeSymlink(own, mounted / "folder"));
  Ok(MakeSymlink(own / "token", mounted / "file"));
  Ok(MakeSymlink(own, staged / "link"));
  Ok(MakeDirectories(mounted / "link"));

  Ok(ShareFolder(staged, mounted));
  CHECK(Ok(ListFolder(own)) == std::vector<std::string>{"token"});
  CHECK(Ok(ReadFile(own / "token")) == "private");
  CHECK(Ok(ListFolder(staged / "link")).empty());
}

TEST_CASE_METHOD(Folders, "a mount point may lie 64 folders deep") {
  const int depth = GENERATE(64, 65);
  Path inside;
  for (int level = 0; level < depth; ++level) inside /= "d";
  Ok(MakeDirectories(staged / inside));
  Ok(MakeDirectories(mounted / inside));
  const absl::Status shared = ShareFolder(staged, mounted);
  if (depth == 64) return Ok(shared);
  CHECK_THAT(ErrorOf(shared), Has("more than 64 folders deep"));
}

TEST_CASE_METHOD(Folders, "a tree is given away without what its symlinks lead to") {
  if (!IsRoot()) return;
  PutFile(staged / "a/b/file", "");
  Ok(MakeSymlink(own, staged / "a/link"));
  CHECK(absl::IsCancelled(GiveTree(staged, {4321, 4321}, [] { return true; })));
  CHECK(UserOwning(staged) == 0U);

  Ok(GiveTree(staged, {4321, 4321}, [] { return false; }));
  for (const char* path : {".", "a", "a/b/file", "a/link"})
    CHECK(UserOwning(staged / path) == 4321U);
  CHECK(UserOwning(own) == 0U);
  CHECK(UserOwning(own / "token") == 0U);
}

}  // namespace
}  // namespace buildml::agent
