#include "server/storage/blobs/blob_batches.h"

#include <map>
#include <optional>
#include <string>

#include "common/base/digest.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

struct Batches {
  Batches() { Ok(store.Init()); }

  absl::Status Write(const std::map<std::string, std::string>& blobs) {
    return batches.Write({blobs.begin(), blobs.end()}, [] { return false; });
  }
  std::map<std::string, std::string> Read(const std::map<std::string, int64_t>& sizes) {
    return Ok(batches.Read(sizes, [] { return false; }));
  }

  TempDir folder = Ok(TempDir::Create());
  BlobStore store{folder.path()};
  BlobBatches batches{store};
  const std::string a = Sha256Hex("a");
  const std::string b = Sha256Hex("b");
};

TEST_CASE_METHOD(Batches, "a batch is stored, and read back without what is missing or misstated") {
  const std::string empty = Sha256Hex("");
  Ok(Write({{a, "a"}, {b, "b"}, {empty, ""}}));
  CHECK(Read({{a, 1}, {b, 0}, {empty, 0}, {Sha256Hex("c"), 1}, {"../a", 1}}) ==
        std::map<std::string, std::string>{{a, "a"}, {empty, ""}});
  // Knowing the digest of a stored blob does not pass for having its bytes.
  CHECK(absl::IsDataLoss(Write({{a, "x"}})));
  CHECK(Ok(store.Has(a, 1)));
}

TEST_CASE_METHOD(Batches, "a blob that another caller is sending holds back no other of a batch") {
  std::optional<std::string> piece = "a";
  Ok(store.Write(a, 1, 0, [&] {
    if (piece) CHECK(absl::IsAborted(Write({{a, "a"}, {b, "b"}})));
    return std::exchange(piece, std::nullopt);
  }));
  CHECK(Ok(store.Has(b, 1)));
  Ok(Write({{a, "a"}, {b, "b"}}));
}

}  // namespace
}  // namespace buildml::server
