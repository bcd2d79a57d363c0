#include "server/storage/db/blob_owners.h"

#include "server/storage/db/blob_pins.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

TEST_CASE("an upload that a restart set aside can still be named as an output") {
  const auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  Ok(Migrate(*database, Migrations()));
  const BlobNamer agent = {.token_id = 1, .repository = "kernels", .scope = "protected"};
  Ok(PinBlob(*database, kSetAsideUnknown, "uploaded", 1));
  Ok(PinBlob(*database, "index:stable/other.whl", "published", 1));
  CHECK(Ok(MayNameBlob(*database, agent, "uploaded")));
  CHECK_FALSE(Ok(MayNameBlob(*database, agent, "published")));
}

}  // namespace
}  // namespace buildml::server
