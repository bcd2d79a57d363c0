#include "server/storage/git/mirror_upkeep.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/git/blobs.h"
#include "common/git/kept_history.h"
#include "server/storage/git/lfs_store.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

struct BusyMirror {
  BusyMirror() { Ok(mirrors.Init()); }

  // Makes commits with no parent, each with a ref whose name starts with `prefix`.
  std::vector<std::string> AddCommits(const std::string& prefix, int count) {
    std::string stream;
    for (int number = 0; number < count; ++number) {
      absl::StrAppend(&stream, "commit ", prefix, number, "\ncommitter A <a@example.com> ",
                      1700000000 + ++made, " +0000\ndata 0\n\n");
    }
    Ok(repository.Git({"fast-import", "--quiet"}, {.input = stream}));
    return Ok(repository.GitLines(
        {"for-each-ref", "--sort=creatordate", "--format=%(objectname)", prefix}));
  }
  std::string AddBlob(const std::string& content) const {
    return Ok(repository.GitLines({"hash-object", "-w", "--stdin"}, {.input = content}))[0];
  }
  size_t CountRefs() const { return Ok(repository.GitLines({"for-each-ref"})).size(); }
  bool Holds(const std::string& id) const { return !Ok(repository.Present({id})).empty(); }

  TempDir folder = Ok(TempDir::Create());
  Mirrors mirrors{folder.path()};
  const std::string name = Mirrors::MirrorOf("busy");
  const git::Repository repository = Ok(git::Repository::OpenMirror(folder.path() / name));
  MirrorUpkeep upkeep{mirrors, [] { return false; }};
  const absl::Time now =
      absl::FromUnixSeconds(absl::ToUnixSeconds(absl::Now() + absl::Minutes(10)));
  int made = 0;
};

TEST_CASE_METHOD(BusyMirror, "the refs of built commits are folded, and no object is lost") {
  std::vector<std::string> ids = AddCommits("refs/buildml/old/", 300);
  const std::vector<std::string> heads = AddCommits("refs/other/refs/pull/", 30);
  ids.insert(ids.end(), heads.begin(), heads.end());
  const std::string blob = AddBlob("uploaded");
  ids.push_back(Ok(git::StoreFlatTree(repository, {{"file", blob}})));
  Ok(repository.Keep({ids.back()}));
  ids.push_back(blob);
  Ok(mirrors.Keep(name, {ids[0]}));
  mirrors.use().NoteFetched(name, "+refs/pull/0:refs/other/refs/pull/0");

  Ok(upkeep.Fold(name, 1000, now));
  CHECK(CountRefs() == 332);
  Ok(upkeep.Fold(name, git::kRefsWorthFolding, now));
  // The chain, the newest commits, the two refs of the commit in use, and the ref just fetched.
  CHECK(CountRefs() == 1 + 16 + 2 + 1);
  Ok(repository.Git({"gc", "--quiet", "--prune=now"}));
  CHECK(Ok(repository.Present(ids)) == ids);
  Ok(repository.Git({"fsck", "--strict", "--no-dangling"}));
  Ok(mirrors.Keep(name, {ids[1]}));
}

TEST_CASE_METHOD(BusyMirror, "a mirror is due for folding once it has gained many refs") {
  for (size_t number = 0; number < git::kRefsWorthFolding; ++number) {
    CHECK(mirrors.use().ListGrown().empty());
    mirrors.use().NoteKept(name, {absl::StrCat(std::string(36, 'a'), 1000 + number)});
  }
  CHECK(mirrors.use().ListGrown() == std::vector{name});
  CHECK(mirrors.use().TakeInUse(name, now).size() == 64);
  CHECK(mirrors.use().ListGrown().empty());
}

TEST_CASE_METHOD(BusyMirror, "objects go once they were folded long ago, unless they are needed") {
  const std::vector<std::string> old = AddCommits("refs/buildml/old/", 20);
  const std::string unused = AddBlob("old weights");
  const std::string used = AddBlob("weights");
  const LfsStore store = LfsStore::OfWorkingTrees(mirrors, name);
  Ok(store.Add({{"a", unused}, {"b", used}}));
  Ok(repository.Keep({Ok(git::StoreFlatTree(repository, {{"a", unused}, {"b", used}}))}));
  Ok(repository.Git({"update-ref", "refs/heads/main", old[2]}));
  Ok(upkeep.Fold(name, 1, now));

  const absl::Time later = now + absl::Hours(48);
  Ok(repository.Keep({old[1], Ok(git::StoreFlatTree(repository, {{"b", used}}))}));
  Ok(upkeep.Fold(name, 1, later));
  Ok(upkeep.DeleteOldObjects(name, now, {}, later));
  CHECK(Holds(old[0]));
  Ok(upkeep.DeleteOldObjects(name, later, {old[3], std::string(40, 'f')}, later));
  CHECK_FALSE(Holds(old[0]));
  CHECK((Holds(old[1]) && Holds(old[2]) && Holds(old[3])));
  CHECK((Holds(used) && !Holds(unused)));
  CHECK(Ok(store.List()) == LfsBlobs{{"b", used}});
  Ok(repository.Git({"fsck", "--strict", "--no-dangling"}));
}

}  // namespace
}  // namespace buildml::server
