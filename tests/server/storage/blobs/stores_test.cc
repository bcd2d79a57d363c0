#include <chrono>
#include <filesystem>
#include <numeric>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

BlobStore::Source Once(std::string bytes) {
  return [piece = std::optional(std::move(bytes))]() mutable { return std::exchange(piece, {}); };
}

struct Blobs {
  Blobs() { Ok(store.Init()); }

  absl::StatusOr<std::string> Read(int64_t offset) {
    std::string bytes;
    absl::Status status = store.Read(digest, offset, [&bytes](absl::string_view piece) {
      bytes.append(piece.data(), piece.size());
      return absl::OkStatus();
    });
    if (!status.ok()) return status;
    return bytes;
  }

  int64_t Remove(bool is_kept) {
    return Ok(store.Remove(digest, [is_kept] { return is_kept; })).size.count();
  }

  TempDir folder = Ok(TempDir::Create());
  BlobStore store{folder.path()};
  std::string digest = Sha256Hex("abcdef");
};

TEST_CASE_METHOD(Blobs, "an interrupted upload goes on from where it stopped") {
  CHECK(absl::IsAborted(store.Write(digest, 6, 0, Once("abcd"))));
  CHECK(absl::IsNotFound(Read(0).status()));
  CHECK(Ok(store.ProtectUpload(digest)).size == 4);
  CHECK_THAT(ErrorOf(store.Write(digest, 6, 2, Once("cdef"))), Has("from byte 4"));
  Ok(store.Write(digest, 6, 4, Once("ef")));
  CHECK(Ok(store.ProtectUpload(digest)).stored);
  CHECK(Ok(Read(0)) == "abcdef");
  CHECK(Ok(Read(4)) == "ef");
  CHECK(absl::IsOutOfRange(Read(7).status()));
}

TEST_CASE_METHOD(Blobs, "nothing is kept of wrong bytes") {
  CHECK(absl::IsDataLoss(store.Write(digest, 6, 0, Once(GENERATE("abcdeX", "abcdefg")))));
  CHECK(Ok(store.ProtectUpload(digest)).size == 0);
  CHECK(absl::IsInvalidArgument(store.Write("../name", 1, 0, Once("x"))));
}

TEST_CASE_METHOD(Blobs, "an upload that cannot fit on the disk is refused at its start") {
  CHECK(absl::IsResourceExhausted(store.Write(digest, int64_t{1} << 60, 0, Once("abc"))));
  CHECK(Ok(store.ProtectUpload(digest)).size == 0);
}

TEST_CASE_METHOD(Blobs, "a blob has one upload at a time") {
  const BlobStore::Source first = Once("abcdef");
  Ok(store.Write(digest, 6, 0, [&] {
    CHECK_THAT(ErrorOf(store.Write(digest, 6, 0, Once("abcdef"))), Has("under way"));
    return first();
  }));
  CHECK(Ok(store.Has(digest, 6)));
}

TEST_CASE_METHOD(Blobs, "a damaged blob is dropped when it is read") {
  Ok(store.Write(digest, 6, 0, Once("abcdef")));
  testing::PutFile(folder.path() / BlobPath(digest), "abcdeX");
  CHECK(absl::IsDataLoss(Read(0).status()));
  CHECK_FALSE(Ok(store.Has(digest, 6)));
}

TEST_CASE_METHOD(Blobs, "a blob that has been written to is verified before any use") {
  Ok(store.Write(digest, 6, 0, Once("abcdef")));
  testing::PutFile(folder.path() / BlobPath(digest), "Xbcdef");
  SECTION("a cache hit") { CHECK_FALSE(Ok(store.Has(digest, 6))); }
  SECTION("a range") { CHECK(absl::IsDataLoss(Read(4).status())); }
  SECTION("an upload") { CHECK_FALSE(Ok(store.ProtectUpload(digest)).stored); }
  SECTION("a hold") { CHECK(absl::IsDataLoss(store.Lease(digest).status())); }
  CHECK_FALSE(store.IsOnDisk(digest));
}

TEST_CASE_METHOD(Blobs, "a blob that spoils with its seal whole never gives its last bytes") {
  std::string bytes(MiB(1).count(), 'a');
  const std::string sha256 = Sha256Hex(bytes);
  Ok(store.Write(sha256, std::ssize(bytes), 0, Once(bytes)));
  bytes[7] = 'b';
  testing::PutFile(folder.path() / BlobPath(sha256), bytes);
  Ok(DiskBackend(folder.path()).MarkVerified(sha256, {}));
  REQUIRE(Ok(store.Has(sha256, std::ssize(bytes))));
  size_t given = 0;
  CHECK(absl::IsDataLoss(store.Read(sha256, 0, [&given](absl::string_view piece) {
    given += piece.size();
    return absl::OkStatus();
  })));
  CHECK(given < bytes.size());
  CHECK_FALSE(store.IsOnDisk(sha256));
}

TEST_CASE_METHOD(Blobs, "a read error keeps its blob") {
  // A folder opens as a file does, and every read of it fails.
  const Path blob = folder.path() / BlobPath(digest);
  testing::PutFile(blob / "entry", "");
  const bool is_sealed = GENERATE(false, true);
  if (is_sealed) Ok(DiskBackend(folder.path()).MarkVerified(digest, {}));

  CHECK(absl::IsUnavailable(Read(0).status()));
  CHECK_THAT(ErrorOf(store.Verify(digest)), Has("cannot read " + blob.string()));
  CHECK(store.IsOnDisk(digest));
}

TEST_CASE_METHOD(Blobs, "a blob is read in any order") {
  Ok(store.Write(digest, 6, 0, Once("abcdef")));
  BlobReader reader = Ok(store.Open(digest));
  CHECK(Ok(reader.ReadAt(4, 100)) == "ef");
  CHECK(Ok(reader.ReadAt(0, 3)) == "abc");
  CHECK(Ok(reader.ReadAt(1, 1)) == "b");
  CHECK(Ok(reader.ReadAt(3, 3)) == "def");
  CHECK(Ok(reader.ReadAt(6, 1)).empty());
  CHECK(absl::IsOutOfRange(reader.ReadAt(-1, 1).status()));
  CHECK_FALSE(Ok(store.DownloadUrl(digest, "name")));
}

TEST_CASE_METHOD(Blobs, "a blob stays until its last hold has gone") {
  Ok(store.Write(digest, 6, 0, Once("abcdef")));
  store.EndProtection(digest);
  std::optional<BlobLease> first = Ok(store.Lease(digest));
  std::optional<BlobLease> second = Ok(store.Lease(digest));
  first.reset();
  CHECK(Remove(false) == 0);
  second.reset();
  CHECK(Remove(false) == 6);
  CHECK(absl::IsNotFound(store.Lease(digest).status()));
}

TEST_CASE_METHOD(Blobs,
                 "a blob cut short is asked for again, but not one whose size is misstated") {
  Ok(store.Write(digest, 6, 0, Once("abcdef")));
  CHECK_FALSE(Ok(store.Has(digest, 3)));
  CHECK(Ok(store.ProtectUpload(digest)).stored);
  testing::PutFile(folder.path() / BlobPath(digest), "abc");
  CHECK_FALSE(Ok(store.Has(digest, 6)));
  CHECK_FALSE(Ok(store.ProtectUpload(digest)).stored);
}

TEST_CASE_METHOD(Blobs, "only a blob that is neither claimed nor kept is removed") {
  Ok(store.Write(digest, 6, 0, Once("abcdef")));
  CHECK(Remove(false) == 0);
  store.EndProtection(digest);
  CHECK(Remove(true) == 0);
  CHECK(Remove(false) == 6);
  CHECK_FALSE(Ok(store.Has(digest, 6)));
}

TEST_CASE_METHOD(Blobs, "claims and abandoned uploads last a day") {
  const std::string abandoned = Sha256Hex("other");
  Ok(store.Write(digest, 6, 0, Once("abcdef")));
  CHECK(absl::IsAborted(store.Write(abandoned, 5, 0, Once("ot"))));
  CHECK(store.Sweep(absl::Now() + absl::Hours(23)).empty());
  CHECK(Ok(store.ProtectUpload(abandoned)).size == 2);
  CHECK(store.Sweep(absl::Now() + absl::Hours(25)).size() == 2);
  CHECK(store.Sweep(absl::Now() + absl::Hours(25)).empty());
  CHECK(Ok(store.ProtectUpload(abandoned)).size == 0);
  CHECK(Remove(false) == 6);
}

TEST_CASE_METHOD(Blobs, "an old upload is not swept away while it is being resumed") {
  CHECK(absl::IsAborted(store.Write(digest, 6, 0, Once("abcd"))));
  const Path upload = folder.path() / "uploads" / digest;
  std::filesystem::last_write_time(
      upload, std::filesystem::last_write_time(upload) - std::chrono::hours(25));

  const BlobStore::Source rest = Once("ef");
  Ok(store.Write(digest, 6, 4, [&] {
    store.Sweep(absl::Now());
    return rest();
  }));
  CHECK(Ok(Read(0)) == "abcdef");
}

TEST_CASE("a log takes each byte once and has no gap") {
  const TempDir folder = Ok(TempDir::Create());
  LogStore logs(folder.path());
  const std::string id(32, 'a');
  CHECK(Ok(logs.Read(id, 0, 10)).empty());
  CHECK(Ok(logs.Append(id, 0, "abc", false)) == 3);
  CHECK(Ok(logs.Append(id, 0, "ab", false)) == 3);
  CHECK(Ok(logs.Append(id, 4, "ef", false)) == 3);
  CHECK(Ok(logs.Append(id, 2, "cdef", true)) == 6);
  CHECK(Ok(logs.Read(id, 1, 4)) == "bcde");
  CHECK(absl::IsInvalidArgument(logs.Append(id, -1, "x", false).status()));
  CHECK(absl::IsInvalidArgument(logs.Append("../name", 0, "x", false).status()));
  Ok(logs.Remove(id));
  CHECK(logs.Size(id) == 0);
}

TEST_CASE("a log's times are kept once, in order, and go with it") {
  const TempDir folder = Ok(TempDir::Create());
  LogStore logs(folder.path());
  const std::string id(32, 'a');
  const auto times = [](const std::vector<int64_t>& offsets) {
    LogTimes made;
    for (const int64_t offset : offsets) {
      made.Add()->set_offset(offset);
      made.rbegin()->set_unix_millis(1000 + offset);
    }
    return made;
  };
  const auto read = [&](int64_t start, int64_t end) {
    LogTimes found;
    CHECK(logs.ReadTimes(id, start, end, found) == end);
    std::vector<int64_t> millis;
    for (const v1::LogTime& time : found) millis.push_back(time.unix_millis());
    return millis;
  };
  CHECK(read(0, 9).empty());
  Ok(logs.Append(id, 0, "a\nb\n", false, times({-1, 0, 2, 1, 9})));
  Ok(logs.Append(id, 5, "gap", false, times({5})));
  // A crash has left half a record.
  Ok(WriteFile(logs.TimesPathOf(id), Ok(ReadFile(logs.TimesPathOf(id))) + "torn"));
  Ok(logs.Append(id, 2, "b\nc\n", true, times({2, 4})));
  CHECK(Ok(logs.Read(id, 0, 9)) == "a\nb\nc\n");
  CHECK(read(0, 6) == std::vector<int64_t>{1000, 1002, 1004});
  CHECK(read(3, 4) == std::vector<int64_t>{1002});

  std::vector<int64_t> many(20000);
  std::iota(many.begin(), many.end(), 6);
  Ok(logs.Append(id, 6, std::string(many.size(), '\n'), false, times(many)));
  LogTimes first;
  const int64_t reached = logs.ReadTimes(id, 6, logs.Size(id), first);
  CHECK(reached < logs.Size(id));
  CHECK(reached == 6 + first.size());
  Ok(logs.Remove(id));
  CHECK_FALSE(Exists(logs.TimesPathOf(id)));
}

}  // namespace
}  // namespace buildml::server
