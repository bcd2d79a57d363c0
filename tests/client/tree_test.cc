#include <fcntl.h>

#include <map>

#include "absl/strings/ascii.h"
#include "client/tree/pipeline_file.h"
#include "client/tree/snapshot.h"
#include "common/base/digest.h"
#include "common/base/subprocess.h"
#include "tests/support/testing.h"

namespace buildml::client {
namespace {

namespace fs = std::filesystem;
using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;
using Files = std::map<std::string, std::string>;

constexpr char kPipeline[] = ".buildml/ci.yml";

std::string Git(const Path& folder, std::vector<std::string> args) {
  args.insert(args.begin(), {"git", "-c", "user.name=T", "-c", "user.email=t@example.org", "-c",
                             "protocol.file.allow=always"});
  return std::string(absl::StripAsciiWhitespace(Ok(RunChecked(
      {.argv = args, .env = {{"GIT_CONFIG_GLOBAL", "/dev/null"}}, .directory = folder}))));
}

Files Digests(const Path& folder) {
  Files files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path()] = Sha256Hex(Ok(ReadFile(entry.path())));
  }
  return files;
}

struct Trees {
  Trees() { PutFile(top / kPipeline, "p"); }

  void Init() const { Git(top, {"init", "-q", "-b", "main"}); }

  std::string Commit() const {
    Git(top, {"add", "-A"});
    Git(top, {"commit", "-q", "--allow-empty", "-m", "c"});
    return Git(top, {"rev-parse", "HEAD"});
  }

  Snapshot Take(const Path& folder) const {
    return Ok(Snapshot::Take(Ok(PipelineFile::Locate(kPipeline, folder)), root));
  }

  // Sends a snapshot to an empty mirror, and gives each file there as "MODE CONTENT".
  Files Received(const Snapshot& snapshot) const {
    const auto mirror = Ok(git::Repository::OpenMirror(root / RandomHex(4)));
    const Fd pack = Ok(OpenFile(root / RandomHex(4), O_RDWR | O_CREAT));
    Ok(snapshot.objects.WritePack(snapshot.Tips(), {},
                                  [&](absl::string_view b) { return WriteAll(pack.get(), b); }));
    Ok(mirror.Import(pack.get(), snapshot.Tips(), Ok(snapshot.objects.Shallow())));
    const v1::WorkingTree& tree = snapshot.tree;
    Files files;
    for (const auto& entry :
         Ok(mirror.ListTree(tree.snapshot().empty() ? tree.commit() : tree.snapshot()))) {
      files[entry.path] =
          entry.mode +
          (entry.is_submodule() ? "" : " " + Ok(mirror.Git({"cat-file", "blob", entry.id})));
    }
    return files;
  }

  const TempDir folder = Ok(TempDir::Create());
  const Path root = fs::canonical(folder.path());
  const Path top = root / "a: project";
};

TEST_CASE_METHOD(Trees, "a clean tree is its commit, with the tags that lead to it") {
  Init();
  Commit();
  Git(top, {"tag", "v1"});
  const std::string head = Commit();
  Git(top, {"tag", "-a", "-m", "two", "v2"});
  Git(top, {"tag", "elsewhere", Git(top, {"commit-tree", "-m", "x", "HEAD^{tree}"})});
  Git(top, {"remote", "add", "origin", "https://me:secret@example.org/x.git"});

  const Snapshot snapshot = Take(top);
  CHECK(snapshot.tree.commit() == head);
  CHECK(snapshot.tree.snapshot().empty());
  CHECK(snapshot.tree.ref() == "refs/heads/main");
  REQUIRE(snapshot.tree.tags_size() == 2);
  CHECK(snapshot.tree.tags(1).object_id() == Git(top, {"rev-parse", "v2"}));
  REQUIRE(snapshot.tree.head_tags_size() == 1);
  CHECK(snapshot.tree.head_tags(0) == "v2");
  CHECK(snapshot.Tips().size() == 3);
  CHECK(snapshot.tree.origin_url() == "https://example.org/x.git");
  CHECK(snapshot.remote_urls == std::vector<std::string>{"https://example.org/x.git"});
}

TEST_CASE_METHOD(Trees, "every kind of change is sent, and the repository is left as it was") {
  Init();
  for (const char* name : {"edited", "deleted", "tool", "swapped"}) PutFile(top / name, "old");
  PutFile(top / ".gitignore", "*.o\n.buildml");
  Commit();
  Git(top, {"config", "core.splitIndex", "true"});
  PutFile(top / "edited", "mid");
  Git(top, {"add", "edited"});
  PutFile(top / "edited", "new");
  fs::remove(top / "deleted");
  fs::remove(top / "swapped");
  PutFile(top / "swapped/:new *\n", "odd");
  fs::permissions(top / "tool", fs::perms::owner_all);
  fs::create_symlink("tool", top / "link");
  PutFile(top / "junk.o", "ignored");
  const Files before = Digests(top);

  const Snapshot snapshot = Take(top);
  CHECK(Received(snapshot) == Files{{kPipeline, "100644 p"},
                                    {".gitignore", "100644 *.o\n.buildml"},
                                    {"edited", "100644 new"},
                                    {"link", "120000 tool"},
                                    {"swapped/:new *\n", "100644 odd"},
                                    {"tool", "100755 old"}});
  CHECK(Digests(top) == before);

  Git(top, {"config", "user.name", "Somebody Else"});
  Git(top, {"config", "commit.gpgSign", "true"});
  CHECK(Take(top).tree.snapshot() == snapshot.tree.snapshot());
  CHECK_THAT(Ok(snapshot.objects.Git({"cat-file", "commit", snapshot.tree.snapshot()})),
             Has("parent " + snapshot.tree.commit()) &&
                 Has("committer buildml <buildml@localhost> 946684800 +0000"));
}

TEST_CASE_METHOD(Trees, "a detached, linked worktree of a shallow clone can be sent") {
  Init();
  Commit();
  const std::string head = Commit();
  Git(root, {"clone", "-q", "--depth=1", "file://" + top.string(), "clone"});
  Git(root / "clone", {"worktree", "add", "-q", "--detach", "../linked"});
  PutFile(root / "linked/new", "n");

  const Snapshot snapshot = Take(root / "linked");
  CHECK(snapshot.tree.commit() == head);
  CHECK(snapshot.tree.ref().empty());
  CHECK(Received(snapshot) == Files{{kPipeline, "100644 p"}, {"new", "100644 n"}});
}

TEST_CASE_METHOD(Trees, "a tree with no commit is all snapshot, in git or not") {
  PutFile(top / ".gitignore", "build/");
  PutFile(top / "build/x", "ignored");
  const Snapshot plain = Take(top);
  CHECK(plain.tree.commit().empty());
  CHECK(plain.tree.origin_url() == top);
  CHECK(Received(plain) == Files{{kPipeline, "100644 p"}, {".gitignore", "100644 build/"}});
  CHECK_FALSE(Exists(top / ".git"));

  Init();
  const Snapshot unborn = Take(top);
  CHECK(unborn.tree.commit().empty());
  CHECK(unborn.tree.snapshot() == plain.tree.snapshot());
}

TEST_CASE_METHOD(Trees, "a submodule is sent only if no remote has it as it is") {
  Init();
  Commit();
  Git(root, {"clone", "-q", top, "library"});
  Git(top, {"submodule", "add", "-q", root / "library", "sub"});
  Commit();
  CHECK(Take(top).submodules.empty());

  PutFile(top / "sub/new", "n");
  const Snapshot changed = Take(top);
  CHECK(!changed.tree.snapshot().empty());
  CHECK(changed.tree.submodules(0).path() == "sub");
  CHECK(Received(changed.submodules.at(0)).at("new") == "100644 n");
}

TEST_CASE_METHOD(Trees, "outside git the top folder is found from the file and the user's folder") {
  PutFile(top / "ci/x.yml", "");
  CHECK(Ok(PipelineFile::Locate("../.buildml/ci.yml", top / "ci")).top == top);
  CHECK(Ok(PipelineFile::Locate("ci/x.yml", top)).path == "ci/x.yml");
  CHECK(Ok(PipelineFile::Locate(top / "ci/x.yml", top / ".buildml")).top == top / "ci");
  CHECK_THAT(ErrorOf(PipelineFile::Locate("nope.yml", top)), Has("cannot read nope.yml"));
  CHECK_THAT(ErrorOf(PipelineFile::Locate("ci", top)), Has("is not a file"));
}

TEST_CASE_METHOD(Trees, "the home folder and SHA-256 repositories are refused") {
  CHECK_THAT(ErrorOf(Snapshot::Take(Ok(PipelineFile::Locate(kPipeline, top)), top)),
             Has("would be sent"));
  Git(top, {"init", "-q", "--object-format=sha256"});
  CHECK_THAT(ErrorOf(Snapshot::Take(Ok(PipelineFile::Locate(kPipeline, top)), root)),
             Has("SHA-256"));
}

TEST_CASE_METHOD(Trees, "errors have paths from the user's folder") {
  Init();
  PutFile(top / kPipeline, "version: 1\njobs:\n  a: {run: 'true', imgae: x}\n");
  Ok(MakeDirectories(top / "src"));
  const PipelineFile file = Ok(PipelineFile::Locate("../.buildml/ci.yml", top / "src"));
  CHECK(file.path == kPipeline);
  CHECK(ErrorOf(file.Validate({}, {})).starts_with("../.buildml/ci.yml:3:"));
}

TEST_CASE("credentials are taken out of URLs") {
  CHECK(WithoutCredentials("https://TOKEN@h/a@b?key=1") == "https://h/a@b");
  CHECK(WithoutCredentials("https://me:p@ss@h:8/a") == "https://h:8/a");
  CHECK(WithoutCredentials("ssh://git:pass@h:22/a") == "ssh://git@h:22/a");
  CHECK(WithoutCredentials("ssh://git@h:22/a") == "ssh://git@h:22/a");
  CHECK(WithoutCredentials("git@h:a/b") == "git@h:a/b");
}

}  // namespace
}  // namespace buildml::client
