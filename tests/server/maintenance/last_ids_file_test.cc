#include "server/maintenance/last_ids_file.h"

#include "common/api/data_folder.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/staged_jobs.h"
#include "server/storage/db/state.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Ok;

// A data folder, and a copy of its database from before any run.
struct FolderWithOlderCopy {
  FolderWithOlderCopy() {
    Ok(mirrors.Init());
    Ok(live->CopyTo(folder.path() / "older.db"));
    older = Ok(Database::Open(folder.path() / "older.db", Database::Access::kWrite));
  }

  static v1::Run AddRun(Database& database, const std::string& pipeline) {
    Changes changes;
    v1::Run& run = *changes.runs.emplace_back().mutable_run();
    run.set_repository("kernels");
    run.set_pipeline(pipeline);
    Ok(database.Transact([&]() -> absl::Status {
      RETURN_IF_ERROR(ReserveRun(database, {}, {}, run));
      return SaveChanges(database, changes, absl::UnixEpoch());
    }));
    return run;
  }

  // Returns the id that the next run gets.
  int64_t Start(Database& database, DatabaseAge age = DatabaseAge::kUnknown) const {
    Ok(SkipUsedIds(database, folder.path(), {}, age));
    return Raw(Ok(NextRunId(database)));
  }

  TempDir folder = Ok(TempDir::Create());
  std::unique_ptr<Database> live = Ok(OpenMigrated(folder.path()));
  std::unique_ptr<Database> older;
  Readers readers{folder.path() / kDatabaseFile};
  Mirrors mirrors{folder.path() / "git"};
  LastIdsWriter writer{folder.path(), readers, mirrors};
};

TEST_CASE_METHOD(FolderWithOlderCopy, "an older database gives no id or run number again") {
  AddRun(*live, "ci.yml");
  Ok(writer.WriteIfChanged());
  AddRun(*live, "ci.yml");
  AddRun(*live, "nightly.yml");
  Ok(live->Execute("UPDATE retention_state SET last_execution = 7"));
  Ok(live->Execute("INSERT INTO sqlite_sequence VALUES ('deliveries', 5)"));
  Ok(writer.WriteIfChanged());

  CHECK(Start(*older) == 1004);
  CHECK(Start(*older) == 1004);
  CHECK(AddRun(*older, "ci.yml").number() == 3);
  CHECK(AddRun(*older, "nightly.yml").number() == 2);
  CHECK(Raw(Ok(LoadLiveState(*older)).last_execution) == 1007);
  CHECK(Ok(QueryLastIds(*older)).ids.at("deliveries") == 1005);
  CHECK(ErrorOf(ReadRun(*older, RunId{2})).find("retention") == std::string::npos);
}

TEST_CASE_METHOD(FolderWithOlderCopy, "a restart skips no id, and a takeover by hand does") {
  AddRun(*live, "ci.yml");
  Ok(BeginStaging(*live));
  Ok(writer.WriteIfChanged());
  Ok(DropAllStagedJobs(*live));
  CHECK(Start(*live) == 2);
  CHECK(Start(*live, DatabaseAge::kBehind) == 1002);
}

TEST_CASE_METHOD(FolderWithOlderCopy, "a backup that gets a new id at its restore skips ids too") {
  AddRun(*live, "ci.yml");
  Ok(writer.WriteIfChanged());
  Ok(older->Execute("UPDATE database_version SET id = 'another'"));
  CHECK(Start(*older) == 1002);
  CHECK(AddRun(*older, "ci.yml").number() == 2);
}

TEST_CASE_METHOD(FolderWithOlderCopy, "a damaged file is passed over") {
  AddRun(*live, "ci.yml");
  testing::PutFile(folder.path() / kLastIdsFile, "not a database");
  CHECK(Start(*live) == 2);
}

}  // namespace
}  // namespace buildml::server
