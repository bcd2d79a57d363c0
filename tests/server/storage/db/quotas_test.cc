#include "server/storage/db/quotas.h"

#include "server/storage/db/blob_pins.h"
#include "server/storage/db/migrate.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

TEST_CASE("builds from before quotas are charged in slices, and stop counting when they expire") {
  const auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  std::vector<std::string> released = Migrations();
  released.resize(12);
  Ok(Migrate(*database, released));
  Ok(database->RunScript(
      "INSERT INTO executions (id, state, last_used, log_bytes, record) VALUES "
      "(1, 'ended', 30, 1, x''), (2, 'ended', 20, 2, x''), (3, 'live', 20, 4, x''), "
      "(4, 'expired', 20, 8, x''), (5, 'ended', 10, 16, x'');"
      "INSERT INTO execution_plans (execution_id, repository, scope, job, key, run_id, plan) "
      "SELECT id, 'r', iif(id = 5, 'fork:x', 'protected'), '', '', 1, x'' FROM executions;"
      "INSERT INTO execution_files VALUES ('published', 2, 100)"));
  Ok(PinBlob(*database, "index:a", "published", 100));
  Ok(Migrate(*database, Migrations()));
  int slices = 0;
  for (; Ok(HasUnchargedExecutions(*database)); ++slices) Ok(ChargeOldExecutions(*database, 2));
  CHECK(slices == 3);

  const OwnerId repository = {v1::OWNER_KIND_REPOSITORY, "r"};
  const OwnerId forks = {v1::OWNER_KIND_FORKS, "r"};
  using Stored = std::map<OwnerId, Bytes>;
  Ok(ChargeStorage(*database, ExecutionId{1}, repository, ""));
  CHECK(Ok(ReadStoredBytes(*database, Bytes())) ==
        Stored{{repository, Bytes(103)}, {forks, Bytes(16)}});

  const auto oldest = [&](const OwnerId& owner) {
    return Ok(ListStorageCharges(*database, owner, {}, 1)).at(0).execution;
  };
  CHECK(oldest(repository).id == ExecutionId{2});
  Ok(database->Execute("UPDATE executions SET last_used = 40 WHERE id = 2"));
  CHECK(oldest(repository).id == ExecutionId{1});
  for (const OwnerId& owner : {repository, repository}) {
    CHECK(Ok(Expire(*database, oldest(owner))).has_value());
  }
  CHECK(Ok(ReadStoredBytes(*database, Bytes())) == Stored{{forks, Bytes(16)}});
  CHECK(Ok(IsBlobKept(*database, "published")));
}

TEST_CASE("a result that a live run takes is told from a build that a live run made") {
  const auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  Ok(Migrate(*database, Migrations()));
  Ok(
      database->Execute("INSERT INTO runs (id, repository, pipeline, number, state, record) VALUES "
                        "(1, 'r', 'ci', 1, ?, x''), (2, 'r', 'ci', 2, ?, x'')",
                        {int64_t{v1::RUN_STATE_SUCCEEDED}, int64_t{v1::RUN_STATE_RUNNING}}));
  // Each run started the execution with its id, and the live one uses both.
  Ok(database->RunScript(
      "INSERT INTO executions (id, state, last_used, log_bytes, record) "
      "SELECT id, 'ended', id, 1, x'' FROM runs;"
      "INSERT INTO execution_plans (execution_id, repository, scope, job, key, run_id, plan) "
      "SELECT id, 'r', 'protected', '', '', id, x'' FROM runs;"
      "INSERT INTO jobs (run_id, position, name, revision, execution_id, record) "
      "SELECT 2, id, 'job' || id, 1, id, x'' FROM runs"));
  const OwnerId owner = {v1::OWNER_KIND_REPOSITORY, "r"};
  for (const int64_t id : {1, 2}) Ok(ChargeStorage(*database, ExecutionId{id}, owner, ""));

  const std::vector<StorageCharge> charges = Ok(ListStorageCharges(*database, owner, {}, 9));
  REQUIRE(charges.size() == 2);
  CHECK((charges[0].is_live && !charges[0].has_live_starter));
  CHECK((charges[1].is_live && charges[1].has_live_starter));
}

}  // namespace
}  // namespace buildml::server
