#include "server/storage/db/migrate.h"

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/log.h"
#include "server/storage/db/database.h"
#include "server/storage/db/record_upgrades.h"

namespace buildml::server {
namespace {

absl::Status BackUpBeforeUpgrade(Database& database, const Path& data_dir, int64_t version) {
  const Path folder = data_dir / kUpgradeBackups;
  const Path partial = folder / "partial.db";
  const Path copy = folder / absl::StrCat("format-", version, ".db");
  RETURN_IF_ERROR(MakeDirectories(folder, 0700));
  RETURN_IF_ERROR(RemoveTree(partial));
  if (absl::Status copied = database.CopyTo(partial); !copied.ok()) {
    RemoveTree(partial).IgnoreError();
    return copied;
  }
  RETURN_IF_ERROR(Rename(partial, copy));
  RETURN_IF_ERROR(SyncDirectory(folder));
  LogInfo("upgrading the database from format ", version, "; a copy is in ", copy.string());
  return SyncDirectory(data_dir);
}

}  // namespace

absl::Status Migrate(Database& database, const std::vector<std::string>& scripts) {
  RETURN_IF_ERROR(DefineRecordUpgrades(database));
  return database.Transact([&]() -> absl::Status {
    ASSIGN_OR_RETURN(int64_t version, database.Int("PRAGMA user_version"));
    if (version > std::ssize(scripts) || version < 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("the database has format ", version, " and this buildd-ml reads up to ",
                       scripts.size(), "; it was written by a newer version"));
    }
    for (; version < std::ssize(scripts); ++version) {
      RETURN_IF_ERROR(
          Annotate(database.RunScript(scripts[version]), absl::StrCat("migration ", version + 1)));
      RETURN_IF_ERROR(database.RunScript(absl::StrCat("PRAGMA user_version = ", version + 1)));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::unique_ptr<Database>> OpenMigrated(const Path& data_dir,
                                                       const std::vector<std::string>& scripts) {
  if (Exists(data_dir / kRestoreMarker)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "a restore into ", data_dir.string(), " did not finish; empty it and restore again"));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Database> database,
                   Database::Open(data_dir / kDatabaseFile, Database::Access::kWrite));
  ASSIGN_OR_RETURN(const int64_t version, database->Int("PRAGMA user_version"));
  if (version > 0 && version < std::ssize(scripts)) {
    RETURN_IF_ERROR(Annotate(BackUpBeforeUpgrade(*database, data_dir, version),
                             "the database was not upgraded, since it could not be backed up"));
  }
  RETURN_IF_ERROR(Migrate(*database, scripts));
  return database;
}

}  // namespace buildml::server
