#include <memory>
#include <string>
#include <vector>

#include "server/storage/db/blob_pins.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/results.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

std::unique_ptr<Database> Migrated() {
  std::unique_ptr<Database> database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  Ok(Migrate(*database, Migrations()));
  return database;
}

TEST_CASE("a pinned blob is kept until its last owner lets it go") {
  const auto database = Migrated();
  for (const std::string owner : {"a", "b", "b"}) Ok(PinBlob(*database, owner, "digest", 5));
  CHECK(Ok(PinnedSize(*database)) == Bytes(5));
  Ok(UnpinBlob(*database, "a", "digest"));
  CHECK(Ok(IsBlobKept(*database, "digest")));
  Ok(UnpinBlob(*database, "b", "digest"));
  CHECK_FALSE(Ok(IsBlobKept(*database, "digest")));
}

TEST_CASE("pages of unused executions skip and repeat none that were last used together") {
  const auto database = Migrated();
  Ok(database->RunScript(
      "INSERT INTO executions (id, state, last_used, log_bytes, record) VALUES "
      "(1, 'ended', 30, 0, x''), (2, 'ended', 20, 0, x''), (3, 'live', 20, 0, x''), "
      "(4, 'ended', 20, 0, x''), (5, 'ended', 10, 0, x''), (6, 'expired', 10, 0, x'')"));
  const auto ids = [](const std::vector<Unused>& page) {
    std::vector<int64_t> found;
    found.reserve(page.size());
    for (const Unused& execution : page) found.push_back(Raw(execution.id));
    return found;
  };
  const std::vector<Unused> first = Ok(ListUnused(*database, {}, 2));
  REQUIRE(ids(first) == std::vector<int64_t>{5, 2});
  const std::vector<Unused> second = Ok(ListUnused(*database, first.back(), 2));
  REQUIRE(ids(second) == std::vector<int64_t>{4, 1});
  CHECK(Ok(ListUnused(*database, second.back(), 2)).empty());
}

}  // namespace
}  // namespace buildml::server
