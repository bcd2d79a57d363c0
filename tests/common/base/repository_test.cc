#include "common/git/repository.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/git/bounded.h"
#include "tests/support/testing.h"

namespace buildml::git {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using Ids = std::vector<std::string>;

// A line of five commits, each of which adds a little to one large file.
class History {
 public:
  History() {
    std::string stream;
    std::string content = RandomHex(8000);
    for (int number = 1; number <= 5; ++number) {
      absl::StrAppend(&content, "\nchange ", number);
      absl::StrAppend(&stream, "commit refs/heads/main\ncommitter A <a@example.com> ", number,
                      " +0000\ndata 0\nM 100644 inline src/big file\ndata ", content.size(), "\n",
                      content, "\nM 100755 inline run\ndata 3\nhi\n\n",
                      "M 120000 inline link\ndata 3\nrun\nM 120000 inline out\ndata 4\n../x\n",
                      "M 160000 ", std::string(40, '1'), " sub\n\n");
    }
    Ok(origin.Git({"fast-import", "--quiet"}, {.input = stream}));
    commits = Ok(origin.GitLines({"rev-list", "--reverse", "main"}));
  }

  Repository Empty() const { return Ok(Repository::OpenMirror(folder.path() / RandomHex(4))); }

  // A repository with commits[first] to commits[last], made by git's own fetch.
  Repository Holding(int first, int last) const {
    Repository clone = Empty();
    Ok(origin.Keep({commits[last]}));
    const std::string depth = absl::StrCat("--depth=", first == 0 ? 99 : last - first + 1);
    Ok(clone.Git(
        {"fetch", "--quiet", depth, "file://" + origin.git_dir().string(), commits[last]}));
    Ok(clone.Keep({commits[last]}));
    return clone;
  }

  static std::string Pack(const Repository& sender, const std::string& tip, const Inventory& has) {
    std::string pack;
    Ok(sender.WritePack({tip}, has, [&pack](absl::string_view bytes) {
      absl::StrAppend(&pack, bytes);
      return absl::OkStatus();
    }));
    return pack;
  }

  absl::Status Import(const Repository& receiver, const std::string& pack, const std::string& tip,
                      const Ids& shallow = {}) const {
    Ok(WriteFile(folder.path() / "pack", pack));
    return receiver.Import(Ok(OpenFile(folder.path() / "pack", O_RDONLY)).get(), {tip}, shallow);
  }

  void Send(const Repository& sender, const Repository& receiver, const std::string& tip) const {
    Ok(Import(receiver, Pack(sender, tip, Ok(receiver.ListInventory())), tip,
              Ok(sender.Shallow())));
  }

  // A pack of a commit object without its files or parents.
  std::string BarePack(const std::string& commit) const {
    return Ok(origin.Git({"pack-objects", "--stdout", "--quiet"}, {.input = commit + "\n"}));
  }

  // Fails unless everything that `tip` reaches is there.
  static int Depth(const Repository& repository, const std::string& tip) {
    Ok(repository.Git({"rev-list", "--objects", "--quiet", "--all"}));
    return static_cast<int>(Ok(repository.GitLines({"rev-list", tip})).size());
  }

  TempDir folder = Ok(TempDir::Create());
  Repository origin = Empty();
  Ids commits;
};

TEST_CASE_METHOD(History, "a commit's files are listed and read") {
  const std::string& tip = commits[4];
  const std::vector<TreeEntry> tree = Ok(origin.ListTree(tip));
  REQUIRE(tree.size() == 5);
  CHECK(tree[2].mode == "100755");
  CHECK(tree[3].path == "src/big file");
  CHECK(tree[4] == TreeEntry{"160000", std::string(40, '1'), "sub"});

  CHECK(Ok(origin.ReadFile(tip, "run", Bytes(3))) == "hi\n");
  CHECK(Ok(origin.ReadFile(tip, "link", KiB(1))) == "hi\n");
  CHECK(absl::IsOutOfRange(origin.ReadFile(tip, "run", Bytes(2)).status()));
  for (const char* path : {"none", "src", "out", "sub", "run\nrun"}) {
    CAPTURE(path);
    CHECK(absl::IsNotFound(origin.ReadFile(tip, path, Bytes(3)).status()));
  }
  CHECK(Ok(origin.Present({std::string(40, '2'), tip})) == Ids{tip});
  CHECK(absl::IsOutOfRange(origin.ListTree(tip, {}, Bytes(50)).status()));
  CHECK_THAT(ErrorOf(origin.ListTree("--help")), Has("is not a git id"));
}

TEST_CASE_METHOD(History, "a pack leaves out what the receiver has, and what arrives is kept") {
  const Repository mirror = Empty();
  Send(origin, mirror, commits[3]);
  const std::string thin = Pack(origin, commits[4], Ok(mirror.ListInventory()));
  CHECK(thin.size() < 1000);
  CHECK_FALSE(Import(Empty(), thin, commits[4]).ok());
  CHECK_FALSE(Ok(mirror.Keeps({commits[3], commits[4]})));
  Ok(Import(mirror, thin, commits[4]));
  Ok(mirror.Git({"gc", "--quiet", "--prune=now"}));
  CHECK(Ok(Ok(Repository::OpenMirror(mirror.git_dir())).Keeps({commits[3], commits[4]})));
  CHECK(Depth(mirror, commits[4]) == 5);
}

TEST_CASE_METHOD(History, "whole and shallow repositories exchange packs in every combination") {
  using Range = std::pair<int, int>;
  for (const auto& [first, last] : {Range(0, 4), Range(0, 1), Range(2, 4), Range(4, 4)}) {
    const Repository sender = Holding(first, last);
    for (const auto& [held_first, held_last] :
         {Range(0, 0), Range(0, 3), Range(1, 1), Range(2, 3), Range(3, 4)}) {
      CAPTURE(first, last, held_first, held_last);
      const Repository receiver = Holding(held_first, held_last);
      Send(sender, receiver, commits[last]);
      // Two ranges that touch become one.
      const bool joined = first <= held_last + 1 && held_first <= last + 1;
      const int lowest = std::min(first, held_first);
      CHECK(Depth(receiver, commits[last]) == last - (joined ? lowest : first) + 1);
      CHECK(Depth(receiver, commits[held_last]) == held_last - (joined ? lowest : held_first) + 1);
    }
    const Repository fresh = Empty();
    Send(sender, fresh, commits[last]);
    CHECK(Depth(fresh, commits[last]) == last - first + 1);
  }
}

TEST_CASE_METHOD(History, "an incomplete pack is refused") {
  const Repository mirror = Empty();
  const std::string whole = Pack(origin, commits[4], {});
  CHECK_FALSE(Import(mirror, whole.substr(0, whole.size() / 2), commits[4]).ok());
  CHECK_FALSE(Import(mirror, BarePack(commits[0]), commits[0]).ok());
  CHECK_FALSE(Import(mirror, Pack(origin, commits[1], {}), commits[4]).ok());
  CHECK_FALSE(Import(mirror, Pack(Holding(4, 4), commits[4], {}), commits[4]).ok());
  CHECK(Ok(mirror.ListInventory()).commits.empty());
  Ok(Import(mirror, whole, commits[4]));
}

TEST_CASE_METHOD(History, "what a refused pack leaves behind is not taken for history") {
  const Repository shallow = Holding(3, 3);
  CHECK_FALSE(Import(shallow, BarePack(commits[2]), commits[2]).ok());
  CHECK(Depth(shallow, commits[3]) == 1);

  const Repository fresh = Empty();
  CHECK_FALSE(Import(fresh, BarePack(commits[2]), commits[2]).ok());
  Send(shallow, fresh, commits[3]);
  CHECK(Depth(fresh, commits[3]) == 1);
}

TEST_CASE("a few trees that name a billion files are refused, as is any output past its limit") {
  const TempDir folder = Ok(TempDir::Create());
  const Repository repository = Ok(Repository::OpenMirror(folder.path() / "git"));
  std::string id = Ok(repository.GitLines({"hash-object", "-w", "--stdin"})).at(0);
  for (int depth = 0; depth < 9; ++depth) {
    std::string entries;
    for (int name = 0; name < 10; ++name) {
      absl::StrAppend(&entries, depth == 0 ? "100644 blob " : "040000 tree ", id, "\t", name,
                      std::string(250, 'x'), "\n");
    }
    id = Ok(repository.GitLines({"mktree"}, {.input = entries})).at(0);
  }
  CHECK_THAT(ErrorOf(repository.ListTree(id)), Has("has too many files to list"));

  const Command print_id = repository.GitCommand({"rev-parse", id});
  CHECK(Ok(RunBounded(print_id, {}, Bytes(41))) == id + "\n");
  CHECK(absl::IsOutOfRange(RunBounded(print_id, {}, Bytes(40)).status()));
}

}  // namespace
}  // namespace buildml::git
