#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/storage/db/blob_pins.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/results.h"
#include "server/storage/db/retention_state.h"
#include "server/storage/db/tags.h"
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

TEST_CASE("docs/retention.md says how long the rows of every table are kept") {
  const std::string page = Ok(ReadFile("docs/retention.md"));
  const std::string list = page.substr(page.find("\n### Tables\n"));
  for (const std::string& table : Ok(Migrated()->Texts(
           "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"))) {
    INFO("give the table " << table << " an end, and a row under \"Tables\"");
    CHECK(list.substr(0, list.find("\n### ", 1)).find("`" + table + "`") != std::string::npos);
  }
}

TEST_CASE("the sums of stored bytes are those of the rows, after any changes") {
  const auto database = Migrated();
  Ok(
      database->RunScript("INSERT INTO executions (id, state, last_used, log_bytes, record) VALUES "
                          "(1, 'ended', 0, 7, x''), (2, 'live', 0, 0, x'')"));
  const std::vector<const char*> changes = {
      "INSERT OR IGNORE INTO execution_files VALUES (?1, ?2, ?1 + 1)",
      "DELETE FROM execution_files WHERE sha256 = ?1 AND execution_id = ?2",
      "INSERT OR IGNORE INTO blob_pins VALUES (?1, iif(?2 = 1, 'a', 'set aside: unknown'), ?1 + 1)",
      "DELETE FROM blob_pins WHERE sha256 = ?1 AND (?2 = 1 OR owner = 'a')",
      "UPDATE executions SET state = iif(?1 = '1', 'live', 'ended'), log_bytes = ?1 WHERE id = ?2"};
  std::mt19937 random(1);
  for (int step = 0; step < 1000; ++step) {
    const std::string digest = absl::StrCat(random() % 4);
    const auto other = static_cast<int64_t>(1 + random() % 2);
    Ok(database->Execute(changes[random() % changes.size()], {digest, other}));
    REQUIRE(
        Ok(StoredSize(*database)).count() ==
        Ok(database->Int("SELECT total(size) + (SELECT total(log_bytes) FROM executions "
                         "WHERE state = 'ended') FROM (SELECT DISTINCT sha256, size FROM "
                         "execution_files WHERE sha256 NOT IN (SELECT sha256 FROM blob_pins))")));
    REQUIRE(
        Ok(PinnedSize(*database)).count() ==
        Ok(database->Int("SELECT total(size) FROM (SELECT DISTINCT sha256, size FROM blob_pins)")));
  }
}

TEST_CASE("an upgraded database keeps its history by default, with its tags and its sums") {
  CHECK_FALSE(Ok(KeepsByDefault(*Migrated())));
  const auto database = Ok(Database::Open(":memory:", Database::Access::kWrite));
  const std::vector<std::string> all = Migrations();
  Ok(Migrate(*database, {all.begin(), all.begin() + 12}));
  records::RunRecord run;
  run.mutable_run()->set_attempt(2);
  records::JobRecord job;
  job.add_earlier_execution_ids(5);
  Ok(
      database->Execute("INSERT INTO runs (id, repository, pipeline, number, state, record) VALUES "
                        "(1, '', '', 1, 3, ?)",
                        {Blob{run.SerializeAsString()}}));
  Ok(database->Execute("INSERT INTO jobs VALUES (1, 0, 'build', 1, NULL, ?)",
                       {Blob{job.SerializeAsString()}}));
  Ok(
      database->RunScript("INSERT INTO executions VALUES (5, 'ended', 0, 7, x'');"
                          "INSERT INTO execution_files VALUES ('a', 5, 10), ('b', 5, 100);"
                          "INSERT INTO blob_pins VALUES ('b', 'index', 100);"
                          "INSERT INTO tags VALUES ('hub.example/app:latest', 1, 1, 1)"));
  Ok(Migrate(*database, all));
  CHECK(Ok(KeepsByDefault(*database)));
  CHECK(Ok(StoredSize(*database)) == Bytes(17));
  CHECK(Ok(PinnedSize(*database)) == Bytes(100));
  CHECK(Ok(ReadTag(*database, "hub.example/app:latest")).is_protected);
  CHECK(Ok(database->Int("SELECT execution_id FROM earlier_executions")) == 5);
}

}  // namespace
}  // namespace buildml::server
