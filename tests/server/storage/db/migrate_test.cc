#include "server/storage/db/migrate.h"

#include "server/storage/db/repos.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

std::unique_ptr<Database> Empty() {
  return Ok(Database::Open(":memory:", Database::Access::kWrite));
}

int64_t Version(Database& database) { return Ok(database.Int("PRAGMA user_version")); }

std::vector<std::string> Schema(Database& database) {
  return Ok(database.Texts("SELECT name || ' ' || ifnull(sql, '') FROM sqlite_schema ORDER BY 1"));
}

TEST_CASE("each migration runs once, and data is kept") {
  const auto database = Empty();
  std::vector<std::string> scripts = {"CREATE TABLE a (x); INSERT INTO a VALUES (1)"};
  Ok(Migrate(*database, scripts));
  scripts.emplace_back("UPDATE a SET x = x + 10");
  Ok(Migrate(*database, scripts));
  Ok(Migrate(*database, scripts));
  CHECK(Version(*database) == 2);
  CHECK(Ok(database->Int("SELECT sum(x) FROM a")) == 11);
}

TEST_CASE("an upgrade that fails leaves the database as it was") {
  const auto database = Empty();
  const std::string first = "CREATE TABLE a (x)";
  Ok(Migrate(*database, {first}));
  const std::vector<std::string> before = Schema(*database);
  CHECK_THAT(ErrorOf(Migrate(*database, {first, "CREATE TABLE b (x)", "DROP TABLE a; nonsense"})),
             Has("migration 3"));
  CHECK(Version(*database) == 1);
  CHECK(Schema(*database) == before);
}

TEST_CASE("a data folder's database is copied before it is upgraded, and only then") {
  const TempDir folder = Ok(TempDir::Create());
  std::vector<std::string> scripts = {"CREATE TABLE a (x); INSERT INTO a VALUES (1)"};
  Ok(OpenMigrated(folder.path(), scripts));
  Ok(OpenMigrated(folder.path(), scripts));
  CHECK_FALSE(Exists(folder.path() / "backups"));

  scripts.emplace_back("DELETE FROM a");
  testing::PutFile(folder.path() / "backups", "in the way");
  CHECK_THAT(ErrorOf(OpenMigrated(folder.path(), scripts)), Has("was not upgraded"));
  Ok(RemoveTree(folder.path() / "backups"));
  CHECK(Ok(Ok(OpenMigrated(folder.path(), scripts))->Int("SELECT count(*) FROM a")) == 0);
  const auto copy =
      Ok(Database::Open(folder.path() / "backups/format-1.db", Database::Access::kRead));
  CHECK(Version(*copy) == 1);
  CHECK(Ok(copy->Int("SELECT count(*) FROM a")) == 1);
}

TEST_CASE("a folder whose restore did not finish is refused") {
  const TempDir folder = Ok(TempDir::Create());
  testing::PutFile(folder.path() / "restore-unfinished", "");
  CHECK_THAT(ErrorOf(OpenMigrated(folder.path())), Has("did not finish"));
}

TEST_CASE("a repository of format 6 keeps what it held by default, but for fork builds") {
  const auto database = Empty();
  const std::vector<std::string> all = Migrations();
  Ok(Migrate(*database, {all.begin(), all.begin() + 6}));
  v1::Repo repo;
  repo.set_name("plain");
  Ok(SaveRepo(*database, repo));
  repo.set_name("careful");
  repo.add_protected_pools("release");
  repo.mutable_grants()->set_engine(v1::REACH_NONE);
  Ok(SaveRepo(*database, repo));
  Ok(Migrate(*database, all));

  const v1::Repo plain = Ok(ReadRepo(*database, "plain"));
  CHECK(plain.grants().host_jobs() == v1::REACH_PROTECTED);
  CHECK(plain.protected_pools(0) == "*");
  CHECK(plain.shared_credentials());
  CHECK_FALSE(plain.fork_builds());
  const v1::Repo careful = Ok(ReadRepo(*database, "careful"));
  CHECK(careful.grants().engine() == v1::REACH_NONE);
  CHECK(careful.grants().devices() == v1::REACH_PROTECTED);
  CHECK(careful.protected_pools_size() == 1);
  CHECK(careful.protected_pools(0) == "release");
}

TEST_CASE("a database from a newer version is refused") {
  const auto database = Empty();
  std::vector<std::string> newer = Migrations();
  newer.emplace_back("CREATE TABLE later (x)");
  Ok(Migrate(*database, newer));
  CHECK_THAT(ErrorOf(Migrate(*database, Migrations())), Has("written by a newer version"));
  CHECK(Version(*database) == std::ssize(newer));
}

TEST_CASE("a database upgraded from any earlier version has the schema of a fresh one") {
  // One more than has been released, so that there is always a step to upgrade across.
  std::vector<std::string> all = Migrations();
  REQUIRE_FALSE(all.empty());
  all.emplace_back("ALTER TABLE runs ADD COLUMN later TEXT");
  const auto fresh = Empty();
  Ok(Migrate(*fresh, all));
  for (auto end = all.begin() + 1; end != all.end(); ++end) {
    const auto upgraded = Empty();
    Ok(Migrate(*upgraded, {all.begin(), end}));
    Ok(Migrate(*upgraded, all));
    CHECK(Schema(*upgraded) == Schema(*fresh));
    CHECK(Version(*upgraded) == Version(*fresh));
  }
}

}  // namespace
}  // namespace buildml::server
