#include <atomic>
#include <future>

#include "agent/workspace/blob_store.h"
#include "agent/workspace/named_caches.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::Ok;
using testing::PutFile;

bool Never() { return false; }

v1::File FileOf(const std::string& content) {
  v1::File file;
  file.set_sha256(Sha256Hex(content));
  file.set_size(std::ssize(content));
  return file;
}

class Blobs {
 public:
  absl::StatusOr<bool> Get(const std::string& content, const std::string& name) {
    return store.Get(
        FileOf(content), work.path() / name, [&](const Path& to) { return WriteFile(to, content); },
        Never);
  }

  const TempDir root = Ok(TempDir::Create());
  const TempDir work = Ok(TempDir::Create());
  BlobStore store{root.path(), Bytes(8)};
};

TEST_CASE_METHOD(Blobs, "a blob is downloaded once, and a job cannot spoil it") {
  auto other = std::async(std::launch::async, [this] { return Get("aaaa", "1"); });
  const bool downloaded = Ok(Get("aaaa", "2"));
  CHECK(Ok(other.get()) != downloaded);
  PutFile(work.path() / "1", "changed");
  PutFile(work.path() / "2", "changed");
  CHECK_FALSE(Ok(Get("aaaa", "3")));
  PutFile(root.path() / Sha256Hex("aaaa"), "rot!");
  CHECK(Ok(Get("aaaa", "4")));
  CHECK(Ok(ReadFile(work.path() / "3")) + Ok(ReadFile(work.path() / "4")) == "aaaaaaaa");
}

TEST_CASE_METHOD(Blobs, "the least recently used blob goes first") {
  PutFile(work.path() / "made", "aaaa");
  store.Put(FileOf("aaaa"), work.path() / "made", true, Never);
  CHECK(Ok(Get("bbbb", "1")));
  CHECK_FALSE(Ok(Get("aaaa", "2")));
  CHECK(Ok(Get("cccc", "3")));
  CHECK(Ok(Get("larger than the store", "4")));
  CHECK_FALSE(Exists(root.path() / Sha256Hex("bbbb")));
  CHECK(store.Recent(1) == std::vector{Sha256Hex("cccc")});
  CHECK(store.Recent(9).size() == 2);
  CHECK(BlobStore(root.path(), Bytes(8)).Recent(9) == store.Recent(9));
}

TEST_CASE_METHOD(Blobs, "a store with no room takes not even an empty file") {
  PutFile(work.path() / "made", "");
  BlobStore(root.path(), Bytes()).Put(FileOf(""), work.path() / "made", true, Never);
  CHECK_FALSE(Exists(root.path() / Sha256Hex("")));
}

TEST_CASE_METHOD(Blobs, "an old stock does not drop a blob that is being downloaded again") {
  CHECK(Ok(Get("aaaa", "1")));
  const std::vector<Evictable> evictable = store.ListEvictable();
  CHECK(Ok(Get("bbbbbbbb", "2")));
  const BlobStore::Download download = [&evictable](const Path& to) {
    absl::Status written = WriteFile(to, "aaaa");
    CHECK_FALSE(evictable.at(0).drop());
    return written;
  };
  CHECK(Ok(store.Get(FileOf("aaaa"), work.path() / "3", download, Never)));
}

class Caches {
 public:
  Caches() { Ok(MakeDirectories(top.path() / "tmp")); }

  NamedCaches::Copy Acquire(const std::string& scope, const std::string& repository = "r") {
    v1::HostCache cache;
    cache.set_repository(repository);
    cache.set_scope(scope);
    cache.set_name("ccache");
    return Ok(caches.Acquire(cache, Never));
  }

  const TempDir top = Ok(TempDir::Create());
  NamedCaches caches{top.path() / "caches", top.path() / "tmp", Trash(top.path())};
};

TEST_CASE_METHOD(Caches, "one job uses a copy of a cache at a time") {
  const Path first = Acquire("a").folder;
  CHECK(Acquire("a").folder != first);
  caches.Release(first);
  CHECK(Acquire("b").folder != first);
  CHECK(Acquire("a", "other").folder != first);
  CHECK(Acquire("a").folder == first);
  const NamedCaches reread(top.path() / "caches", top.path() / "tmp", Trash(top.path()));
  CHECK(reread.List().size() == 3);
}

TEST_CASE_METHOD(Caches, "a scope starts from the protected cache and never writes to it") {
  const Path trusted = Acquire(kProtectedScope).folder;
  PutFile(trusted / "object", "good");
  CHECK(Acquire("early").origin == NamedCaches::Origin::kEmpty);
  caches.Release(trusted);
  const Path branch = Acquire("branch").folder;
  CHECK(Ok(ReadFile(branch / "object")) == "good");
  PutFile(branch / "object", "bad");
  CHECK(Ok(ReadFile(trusted / "object")) == "good");
}

TEST_CASE_METHOD(Caches, "unused caches are dropped, and held ones never") {
  const Path held = Acquire("a").folder;
  const Path idle = Acquire("b").folder;
  caches.Release(idle);
  caches.DropUnusedSince(absl::UnixEpoch());
  CHECK(Exists(idle));
  caches.DropUnusedSince(absl::InfiniteFuture());
  CHECK(Exists(held));
  CHECK_FALSE(Exists(idle));
  CHECK(caches.List().size() == 1);
}

TEST_CASE("a budget drops the least recently used, and measures only what has changed") {
  std::string measured;
  std::string dropped;
  const auto kept = [&](const std::string& name, int second, bool in_use = false) {
    return Evictable{name, absl::FromUnixSeconds(second), in_use,
                     [&measured, name] {
                       measured += name;
                       return Bytes(10);
                     },
                     [&dropped, name] {
                       dropped += name;
                       return name != "x";
                     }};
  };
  Budget budget;
  CHECK(budget.Trim({kept("a", 4), kept("b", 3), kept("c", 1, true), kept("x", 2)}, Bytes(30),
                    {}) == Bytes(10));
  CHECK(dropped == "xb");
  measured = dropped = "";
  budget.Trim({kept("a", 4), kept("c", 1), kept("x", 5)}, GiB(1),
              {.is_short = [&] { return dropped.empty(); }});
  CHECK(measured == "cx");
  CHECK(dropped == "c");

  // Images, in capitals, are on the engine's disk.
  const auto trim = [&](Bytes most, const DiskLimit& state, const DiskLimit& engine) {
    std::vector<Evictable> all = {kept("a", 1), kept("B", 2), kept("c", 3), kept("D", 4)};
    all[1].in_engine = all[3].in_engine = true;
    dropped = "";
    budget.Trim(all, most, state, engine);
    return dropped;
  };
  const DiskLimit full = {.is_short = [] { return true; }};
  CHECK(trim(kNoSizeLimit, full, {}) == "ac");
  CHECK(trim(kNoSizeLimit, {}, full) == "BD");
  CHECK(trim(kNoSizeLimit, {}, {.is_short = [&] { return dropped.empty(); }}) == "B");
  CHECK(trim(kNoSizeLimit, {.most = Bytes(20)}, {.most = Bytes(10)}) == "B");
  CHECK(trim(Bytes(20), {}, {}) == "aB");
}

}  // namespace
}  // namespace buildml::agent
