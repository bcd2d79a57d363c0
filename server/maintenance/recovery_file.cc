#include "server/maintenance/recovery_file.h"

#include "absl/time/clock.h"
#include "buildml/v1/indexes.pb.h"
#include "common/api/data_folder.h"
#include "common/base/log.h"
#include "server/maintenance/replica.h"
#include "server/storage/db/blob_pins.h"
#include "server/storage/db/repos.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kRecoveryFileInterval = absl::Seconds(1);

// Every change to these rows fires a trigger that raises the serial. Columns are named, because the
// file may be read by a later version whose tables have more.
constexpr char kCopyToRecoveryFile[] = R"(
  BEGIN;
  CREATE TABLE main.database_version AS SELECT id, serial, saved FROM live.database_version;
  CREATE TABLE main.tokens AS SELECT id, name, sha256, record FROM live.tokens;
  CREATE TABLE main.repos AS SELECT name, record FROM live.repos;
  CREATE TABLE main.removed_repos AS SELECT name, url FROM live.removed_repos;
  CREATE TABLE main.secrets AS SELECT repository, name, record, sealed FROM live.secrets;
  CREATE TABLE main.repo_credentials AS SELECT repository, kind, sealed FROM live.repo_credentials;
  CREATE TABLE main.indexes AS SELECT name, record FROM live.indexes WHERE length(record) > 0;
  CREATE TABLE main.yanks AS
    SELECT index_name, identity, sha256, record FROM live.index_files WHERE yanked AND NOT pruned;
  CREATE TABLE main.published AS SELECT DISTINCT sha256 FROM live.index_files WHERE pruned = 0;
  COMMIT;
)";

constexpr char kCopyFromRecoveryFile[] = R"(
  DELETE FROM main.tokens;
  INSERT INTO main.tokens (id, name, sha256, record) SELECT * FROM newer.tokens;
  REPLACE INTO main.repos (name, record) SELECT * FROM newer.repos;
  REPLACE INTO main.removed_repos (name, url) SELECT * FROM newer.removed_repos;
  DELETE FROM main.secrets;
  INSERT INTO main.secrets (repository, name, record, sealed) SELECT * FROM newer.secrets;
  DELETE FROM main.repo_credentials;
  INSERT INTO main.repo_credentials (repository, kind, sealed) SELECT * FROM newer.repo_credentials;
  INSERT INTO main.indexes (name, record) SELECT * FROM newer.indexes WHERE true
    ON CONFLICT DO UPDATE SET record = excluded.record;
  UPDATE main.index_files AS f SET yanked = 1, record = y.record FROM newer.yanks y
    WHERE (f.index_name, f.identity, f.sha256) = (y.index_name, y.identity, y.sha256)
      AND NOT f.pruned;
)";

// An index that was removed keeps its files, but nobody may fill it or read it without a token.
absl::Status CloseRemovedIndexes(Database& database) {
  ASSIGN_OR_RETURN(std::vector<v1::Index> removed,
                   database.Messages<v1::Index>(
                       "SELECT record FROM main.indexes WHERE length(record) > 0 AND name NOT IN "
                       "(SELECT name FROM newer.indexes)"));
  for (v1::Index& index : removed) {
    index.clear_is_public();
    index.clear_repositories();
    RETURN_IF_ERROR(database.Execute("UPDATE main.indexes SET record = ? WHERE name = ?",
                                     {Blob{index.SerializeAsString()}, index.name()}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DatabaseVersion> ReadDatabaseVersion(Database& database) {
  DatabaseVersion version;
  RETURN_IF_ERROR(database.Query("SELECT id, serial, saved FROM main.database_version", {},
                                 [&version](const Row& row) {
                                   version = {row.Text(0), row.Int(1), row.Int(2) != 0};
                                   return absl::OkStatus();
                                 }));
  return version;
}

absl::StatusOr<std::optional<DatabaseVersion>> ReadRecoveryVersion(const Path& file) {
  if (!Exists(file)) return std::nullopt;
  return Readers(file).Get(ReadDatabaseVersion);
}

absl::Status ApplyRecoveryFile(Database& database) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> removed,
      database.Texts("SELECT name FROM main.repos EXCEPT SELECT name FROM newer.repos"));
  for (const std::string& name : removed) RETURN_IF_ERROR(DeleteRepo(database, name));
  RETURN_IF_ERROR(database.RunScript(kCopyFromRecoveryFile));
  RETURN_IF_ERROR(CloseRemovedIndexes(database));
  // This database takes such a file for a build's output, which retention would remove.
  return database.Execute(
      "INSERT OR IGNORE INTO blob_pins SELECT sha256, ?, size FROM execution_files "
      "WHERE sha256 IN (SELECT sha256 FROM newer.published) "
      "AND sha256 NOT IN (SELECT sha256 FROM blob_pins)",
      {kSetAsidePublished});
}

absl::Status FetchLaterRecoveryFile(const s3::Bucket& bucket, const Path& data_dir) {
  std::string content;
  const absl::Status fetched =
      bucket.Stream(ReplicaKey(kRecoveryFile), [&content](absl::string_view piece) {
        content.append(piece.data(), piece.size());
        return absl::OkStatus();
      });
  if (!fetched.ok()) return absl::IsNotFound(fetched) ? absl::OkStatus() : fetched;
  ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create());
  RETURN_IF_ERROR(WriteFile(scratch.path() / kRecoveryFile, content, 0600));
  ASSIGN_OR_RETURN(const auto theirs, ReadRecoveryVersion(scratch.path() / kRecoveryFile));
  ASSIGN_OR_RETURN(const auto ours, ReadRecoveryVersion(data_dir / kRecoveryFile));
  if (ours && (ours->id != theirs->id || ours->serial >= theirs->serial)) return absl::OkStatus();
  return WriteFileDurably(data_dir / kRecoveryFile, content, 0600);
}

RecoveryFileWriter::RecoveryFileWriter(Core& core)
    : core_(core), worker_(core.notifier, {kRecoveryFile}) {
  if (const auto found = ReadRecoveryVersion(core.data_dir / kRecoveryFile); found.ok() && *found) {
    written_serial_ = (*found)->serial;
  }
  Flush();
  worker_.Start("write the recovery file", [this]() -> absl::StatusOr<absl::Time> {
    RETURN_IF_ERROR(WriteIfChanged());
    return absl::Now() + kRecoveryFileInterval;
  });
}

RecoveryFileWriter::~RecoveryFileWriter() {
  worker_.Stop();
  Flush();
}

void RecoveryFileWriter::Flush() {
  const absl::Status status = WriteIfChanged();
  if (!status.ok()) LogWarning("cannot write the recovery file: ", status.message());
}

absl::Status RecoveryFileWriter::WriteIfChanged() {
  const std::scoped_lock lock(mutex_);
  const Path file = core_.data_dir / kRecoveryFile;
  ASSIGN_OR_RETURN(const DatabaseVersion version, core_.readers.Get(ReadDatabaseVersion));
  if (written_serial_ != version.serial || !Exists(file)) {
    ASSIGN_OR_RETURN(const auto copy, Database::Open(":memory:", Database::Access::kWrite));
    RETURN_IF_ERROR(copy->Execute("ATTACH ? AS live", {core_.readers.path().native()}));
    RETURN_IF_ERROR(copy->RunScript(kCopyToRecoveryFile));
    ASSIGN_OR_RETURN(const TempDir scratch, core_.mirrors.Scratch());
    RETURN_IF_ERROR(copy->CopyTo(scratch.path() / kRecoveryFile));
    ASSIGN_OR_RETURN(const std::string content, ReadFile(scratch.path() / kRecoveryFile, GiB(1)));
    RETURN_IF_ERROR(WriteFileDurably(file, content, 0600));
    written_serial_ = version.serial;
  }
  if (version.saved) return absl::OkStatus();
  return core_.loop.Call([](LoopContext& ctx) {
    return ctx.database.Execute("UPDATE database_version SET saved = 1");
  });
}

}  // namespace buildml::server
