#include "server/compile/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "server/storage/blobs/disk_space.h"
#include "tests/support/testing.h"

namespace buildml::server::compile {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

const View kMain = {"repo", "protected"};
const View kTopic = {"repo", "refs/heads/topic"};
const View kFork = {"repo", "fork:refs/pull/1/head"};
constexpr char kMiss[] = "NOT_FOUND";

class StoreRig {
 public:
  // The budget holds 100 small entries.
  StoreRig() { Restart(); }

  void Restart(Bytes min_free = {}) {
    store.reset();
    store.emplace(Store::Options{.folder = folder.path(),
                                 .budget = Bytes(100 * kLeastEntryCost.count()),
                                 .min_free = min_free});
    store->Start();
  }

  // Restarts with `quarters` of a margin free above `min_free`. A margin is so large that other
  // programs' files hardly matter.
  void RestartWithRoom(int quarters) {
    const DiskSpace space = SpaceAt(folder.path()).value_or(DiskSpace());
    const Bytes margin = kLeftByArtifacts + std::min(Bytes(space.total.count() / 20), GiB(2));
    Restart(space.free - Bytes(margin.count() / 4 * quarters));
  }

  absl::Status Put(const View& view, const std::string& name, const std::string& bytes) {
    ASSIGN_OR_RETURN(const auto writer, store->Write(view, name, std::ssize(bytes)));
    RETURN_IF_ERROR(writer->Append(bytes));
    return writer->Commit();
  }

  void Fill(const View& view, int count) {
    for (int i = 0; i < count; ++i) Ok(Put(view, absl::StrCat(view.scope, i), "x"));
  }

  // The bytes, or else the name of the error's code.
  std::string Get(const View& view, const std::string& name) {
    const absl::StatusOr<Hit> hit = store->Read(view, name, [](const auto&) { return true; });
    if (!hit.ok()) return absl::StatusCodeToString(hit.status().code());
    std::string bytes;
    while (std::ssize(bytes) < hit->size) {
      const absl::StatusOr<std::string> piece = hit->ReadAt(std::ssize(bytes), 100'000);
      if (!piece.ok()) return absl::StatusCodeToString(piece.status().code());
      bytes += *piece;
    }
    return bytes;
  }

  int64_t Entries(ScopeGroup group) const {
    return store->Stats().usage.at(static_cast<size_t>(group)).entries;
  }

  std::vector<Path> Files() const {
    std::vector<Path> files;
    std::error_code error;
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder.path())) {
      if (file.is_regular_file(error)) files.push_back(file.path());
    }
    return files;
  }

  void AwaitFiles(size_t count) const {
    const absl::Time deadline = absl::Now() + absl::Minutes(2);
    while (Files().size() != count && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(2));
    REQUIRE(Files().size() == count);
  }

  TempDir folder = Ok(TempDir::Create());
  std::optional<Store> store;
};

TEST_CASE_METHOD(StoreRig, "a scope reads its own entries and then protected's") {
  Ok(Put(kMain, "both", "main's"));
  Ok(Put(kMain, "empty", ""));
  Ok(Put(kTopic, "both", "topic's"));
  Ok(Put(kTopic, "own", "topic's"));
  for (int start = 0; start < 2; ++start, Restart()) {
    CHECK(Get(kMain, "both") == "main's");
    CHECK(Get(kTopic, "both") == "topic's");
    CHECK(Get(kFork, "both") == "main's");
    CHECK(Get(kFork, "empty").empty());
    CHECK(Get(kMain, "own") == kMiss);
    CHECK(Get(kFork, "own") == kMiss);
    CHECK(Get({"other", "protected"}, "both") == kMiss);
  }
}

TEST_CASE_METHOD(StoreRig, "a write replaces, even if a crash leaves the old file") {
  Ok(Put(kMain, "name", "old"));
  const Path old = Files().at(0);
  Ok(Put(kMain, "name", "new"));
  AwaitFiles(1);
  testing::PutFile(old, "old");
  Restart();
  CHECK(Get(kMain, "name") == "new");
  AwaitFiles(1);
}

TEST_CASE_METHOD(StoreRig, "a view can leave out what was written before a time") {
  Ok(Put(kTopic, "name", "before"));
  const absl::Time written =
      Entry::FromPath(Files().at(0).lexically_relative(folder.path() / "entries").string())
          ->written;
  const View fresh = {kTopic.repository, kTopic.scope, written + absl::Microseconds(1)};
  CHECK(Get(fresh, "name") == kMiss);
  Ok(Put(kMain, "name", "after"));
  CHECK(Get(fresh, "name") == "after");
}

TEST_CASE_METHOD(StoreRig, "a damaged entry is never served whole, and is dropped") {
  const size_t size = GENERATE(10, 300'000);
  const std::string bytes(size, 'x');
  const std::string damaged = GENERATE_COPY(bytes.substr(1) + "y", bytes.substr(1), std::string());
  Ok(Put(kTopic, "name", bytes));
  const Path file = Files().at(0);
  Ok(Put(kMain, "name", "main's"));
  Ok(WriteFile(file, damaged));
  if (GENERATE(false, true)) Restart();
  const std::string first = Get(kTopic, "name");
  CHECK((first == "main's" || (size > 10 && first == "DATA_LOSS")));
  CHECK(Get(kTopic, "name") == "main's");
  CHECK(store->Stats().evictions["damage"] == 1);
  AwaitFiles(1);
}

TEST_CASE_METHOD(StoreRig, "a folder that is removed under the store only costs its entries") {
  Ok(Put(kMain, "name", "x"));
  Ok(RemoveTree(folder.path()));
  CHECK(Get(kMain, "name") == kMiss);
  Ok(Put(kMain, "name", "y"));
  CHECK(Get(kMain, "name") == "y");
}

TEST_CASE_METHOD(StoreRig, "a write that is refused or broken off leaves nothing") {
  Ok(Ok(store->Write(kMain, "name", 4))->Append("ab"));
  CHECK_THAT(ErrorOf(Ok(store->Write(kMain, "name", 1))->Append("ab")), Has("longer"));
  CHECK_THAT(ErrorOf(Ok(store->Write(kMain, "name", 1))->Commit()), Has("shorter"));
  CHECK_THAT(ErrorOf(store->Write(kMain, "name", -1)), Has("negative"));
  const std::string large(10 * kLeastEntryCost.count() + 1, 'x');
  CHECK_THAT(ErrorOf(Put(kMain, "name", large)), Has("compile_cache.max_size"));
  CHECK_THAT(ErrorOf(Ok(store->Write(kMain, "name", std::nullopt))->Append(large)), Has("up to"));
  CHECK_THAT(ErrorOf(Put(kMain, "bazel/cas/" + Sha256Hex("a"), "b")), Has("not its key"));
  CHECK(Get(kMain, "name") == kMiss);
  CHECK(Files().empty());

  testing::PutFile(folder.path() / "uploads/of-a-crash", "x");
  Restart();
  CHECK(Files().empty());
}

TEST_CASE_METHOD(StoreRig, "the least recently used entry goes first") {
  Fill(kMain, 100);
  CHECK(Get(kFork, "protected0") == "x");
  Ok(Put(kMain, "more", "x"));
  CHECK(Get(kMain, "protected0") == "x");
  CHECK(Get(kMain, "protected1") == kMiss);
  CHECK(Get(kMain, "protected2") == "x");
  AwaitFiles(100);
}

TEST_CASE_METHOD(StoreRig, "a use still counts after a restart") {
  Ok(Put(kMain, "used", "x"));
  Ok(Put(kMain, "unused", "x"));
  const std::array<timespec, 2> long_ago = {timespec{1000}, timespec{1000}};
  for (const Path& file : Files()) utimensat(AT_FDCWD, file.c_str(), long_ago.data(), 0);
  Restart();
  CHECK(Get(kMain, "used") == "x");
  Restart();
  Fill(kMain, 99);
  CHECK(Get(kMain, "unused") == kMiss);
  CHECK(Get(kMain, "used") == "x");
}

TEST_CASE_METHOD(StoreRig, "forks and branches use free room, but displace only their shares") {
  Fill(kFork, 100);
  CHECK(Entries(ScopeGroup::kForks) == 100);
  Fill(kMain, 100);
  Fill(kFork, 150);
  CHECK(Entries(ScopeGroup::kProtected) == 90);
  Fill(kTopic, 150);
  Fill(kFork, 150);
  CHECK(Entries(ScopeGroup::kForks) == 10);
  CHECK(Entries(ScopeGroup::kBranches) == 30);
  CHECK(Entries(ScopeGroup::kProtected) == 60);
}

TEST_CASE_METHOD(StoreRig, "a disk below its floor takes no entry, and gets its room back") {
  Fill(kMain, 3);
  Restart(/*min_free=*/SpaceAt(folder.path())->total);
  CHECK_THAT(ErrorOf(Put(kMain, "name", "x")), Has("no room"));
  AwaitFiles(0);
  CHECK(store->Stats().evictions["disk"] == 3);
}

TEST_CASE_METHOD(StoreRig,
                 "room on the disk for other scopes is not taken from protected's share") {
  Fill(kMain, 70);
  Fill(kTopic, 5);
  Fill(kFork, 5);
  RestartWithRoom(7);
  CHECK_THAT(ErrorOf(Put(kFork, "name", "x")), Has("no room"));
  CHECK_THAT(ErrorOf(Put(kTopic, "name", "x")), Has("no room"));
  AwaitFiles(60);
  CHECK(Entries(ScopeGroup::kProtected) == 60);
  Ok(Put(kMain, "name", "x"));
}

TEST_CASE_METHOD(StoreRig,
                 "a reader keeps no replaced file, and goes on only with the same bytes") {
  const std::string bytes(300'000, 'x');
  Ok(Put(kFork, "name", bytes));
  const Hit hit = Ok(store->Read(kFork, "name", [](const auto&) { return true; }));
  const int64_t offset = std::ssize(hit.start);
  Ok(Put(kFork, "name", bytes));
  AwaitFiles(1);
  CHECK(Ok(hit.ReadAt(offset, 1)) == "x");
  Ok(Put(kFork, "name", "other"));
  AwaitFiles(1);
  CHECK(absl::IsNotFound(hit.ReadAt(offset + 1, 1).status()));
  CHECK(Get(kFork, "name") == "other");
}

TEST_CASE_METHOD(StoreRig, "an eviction takes what it selects, writes under way included") {
  const View other = {"other", kTopic.scope};
  for (const View& view : {kMain, kTopic, kFork, other}) Ok(Put(view, "name", view.scope));
  const auto late = Ok(store->Write(kTopic, "late", 0));
  CHECK(Ok(store->Evict(EntryFilter("repo", kTopic.scope))).size == Bytes(16));
  Ok(late->Commit());
  CHECK(Get(kTopic, "late") == kMiss);
  CHECK(Get(kTopic, "name") == "protected");
  CHECK(Ok(store->Evict(EntryFilter("", kFork.scope))).entries == 1);
  CHECK(Ok(store->Evict(EntryFilter("repo", ""))).entries == 1);
  CHECK(Get(other, "name") == other.scope);
  CHECK(Ok(store->Evict(EntryFilter("", ""))).entries == 1);
}

TEST_CASE_METHOD(StoreRig, "an eviction whose deletions were cut short goes on after a restart") {
  Ok(Put(kMain, "name", "main's"));
  Ok(Put(kTopic, "name", "topic's"));
  store.reset();
  const auto backend = MakeFolderBackend(folder.path() / "entries");
  Ok(Deleter(*backend, folder.path() / "evictions").RecordEviction({"repo", kTopic.scope}));
  Restart();
  CHECK(Get(kTopic, "name") == "main's");
  AwaitFiles(1);
  Ok(Put(kTopic, "name", "later"));
  Restart();
  CHECK(Get(kTopic, "name") == "later");
}

TEST_CASE_METHOD(StoreRig, "threads that write, read and evict at once get only right bytes") {
  std::atomic<int> wrong = 0;
  const auto work = [&](int seed) {
    std::mt19937 random(seed);
    for (int step = 0; step < 300; ++step) {
      const View& view = random() % 2 == 0 ? kMain : kTopic;
      const std::string name = absl::StrCat(random() % 8);
      if (random() % 50 == 0) wrong += store->Evict({"", view.scope}).ok() ? 0 : 1;
      if (random() % 2 == 0) wrong += Put(view, name, view.scope + name).ok() ? 0 : 1;
      const std::string got = Get(view, name);
      wrong += got == kMiss || got == view.scope + name || got == kMain.scope + name ? 0 : 1;
    }
  };
  {
    const std::array<std::jthread, 3> threads = {std::jthread(work, 1), std::jthread(work, 2),
                                                 std::jthread(work, 3)};
  }
  CHECK(wrong == 0);
  CHECK(store->Stats().evictions["damage"] == 0);
  AwaitFiles(Entries(ScopeGroup::kProtected) + Entries(ScopeGroup::kBranches));
}

}  // namespace
}  // namespace buildml::server::compile
