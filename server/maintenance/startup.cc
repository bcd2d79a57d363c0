#include "server/maintenance/startup.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/maintenance/folder_walk.h"
#include "server/maintenance/last_ids_file.h"
#include "server/maintenance/recovery_file.h"
#include "server/storage/db/issuer_keys.h"
#include "server/storage/db/migrate.h"

namespace buildml::server {
namespace {

absl::StatusOr<Expectations> ReadExpectations(const Path& data_dir) {
  const Path file = data_dir / kDatabaseFile;
  // An empty database file is not opened, since SQLite would delete its write-ahead log.
  if (std::error_code error; !Exists(file) || std::filesystem::is_empty(file, error)) {
    return Expectations();
  }
  absl::StatusOr<Expectations> expected = Readers(file).Get(QueryExpectations);
  RETURN_IF_ERROR(Annotate(expected.status(), "cannot read " + file.string()));
  return expected;
}

absl::Status LossError(const Path& data_dir, absl::string_view file, absl::string_view problem,
                       absl::string_view cure, absl::string_view cost) {
  return absl::FailedPreconditionError(
      absl::StrCat(problem, ". ", cure, ". To go on without it, run `buildd-ml --data-dir ",
                   data_dir.string(), " --accept-loss ", file, "` once; ", cost));
}

absl::Status CheckDatabaseIsThere(const Path& data_dir, const Expectations& expected) {
  const bool was_used = Exists(data_dir / "blobs/sha256") || Exists(data_dir / kRecoveryFile) ||
                        Exists(data_dir / kFolderIdFile);
  if (expected.format != 0 || !was_used) return absl::OkStatus();
  return LossError(
      data_dir, kDatabaseFile,
      (data_dir / kDatabaseFile).string() +
          " is missing or empty, but a server has used this folder",
      "Put it back, or copy it from a backup",
      "runs and the lists of published files are then gone, and the artifacts are set aside");
}

absl::StatusOr<std::string> DigestOfSecretFile(const Path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, MiB(1)));
  return Sha256Hex(absl::StripAsciiWhitespace(text));
}

absl::Status CheckKeyFile(const Path& data_dir, const std::string& name,
                          const Expectations& expected) {
  const auto known = expected.keys.find(name);
  if (known == expected.keys.end()) return absl::OkStatus();
  const absl::StatusOr<std::string> digest = DigestOfSecretFile(data_dir / name);
  if (!absl::IsNotFound(digest.status())) RETURN_IF_ERROR(digest.status());
  if (digest.ok() && (known->second.empty() || known->second == *digest)) return absl::OkStatus();
  return LossError(
      data_dir, name,
      (data_dir / name).string() +
          (digest.ok() ? " is not the key that this database was used with" : " is missing"),
      "Copy it from a backup",
      name == kSecretsKeyFile ? "every secret and repository credential must then be set again"
                              : "whoever verifies provenance then needs the new public key");
}

// The recovery file's version, if the file is this database's.
absl::StatusOr<std::optional<DatabaseVersion>> MatchRecoveryFile(const Path& data_dir,
                                                                 const Expectations& expected) {
  const Path file = data_dir / kRecoveryFile;
  absl::StatusOr<std::optional<DatabaseVersion>> found = ReadRecoveryVersion(file);
  const bool is_there = found.ok() && found->has_value();
  if (is_there && (*found)->id == expected.version.id) return found;
  const bool is_first_start = found.ok() && !is_there && !expected.version.saved;
  if (is_first_start || Exists(data_dir / kRestoredMarker)) return std::nullopt;
  constexpr char kCost[] = "every token is then revoked, agents' included";
  if (is_there) {
    return LossError(data_dir, kRecoveryFile,
                     absl::StrCat(file.string(), " does not go with ", kDatabaseFile,
                                  ", which is another server's or from before an upgrade"),
                     "Put back this folder's own database", kCost);
  }
  return LossError(data_dir, kRecoveryFile,
                   file.string() + (found.ok() ? " is missing" : " cannot be read") +
                       ", so tokens that were revoked could work again",
                   "Copy it from the folder that the server last used", kCost);
}

// Deletes the token files whose hash is in `revoked`, since such a file would bring its token back
// at the next start.
absl::Status RemoveRevokedTokenFiles(const Path& data_dir,
                                     const std::vector<std::string>& revoked) {
  for (const char* const name : kTokenFiles) {
    if (!Exists(data_dir / name)) continue;
    ASSIGN_OR_RETURN(const std::string digest, DigestOfSecretFile(data_dir / name));
    if (absl::c_linear_search(revoked, digest)) RETURN_IF_ERROR(RemoveTree(data_dir / name));
  }
  return SyncDirectory(data_dir);
}

absl::Status RecoverFromFile(Database& database, const Path& data_dir, int64_t serial) {
  RETURN_IF_ERROR(AttachRecoveryFile(database, data_dir / kRecoveryFile));
  ASSIGN_OR_RETURN(const std::vector<std::string> revoked, TokensRevokedSince(database));
  RETURN_IF_ERROR(RemoveRevokedTokenFiles(data_dir, revoked));
  RETURN_IF_ERROR(RestoreFromRecoveryFile(database, serial));
  LogWarning(
      "the database is older than the one that was last used; tokens, repositories, secrets, "
      "indexes' settings and yanks have been brought up to date from ",
      kRecoveryFile);
  return absl::OkStatus();
}

absl::Status RecoverWithoutFile(Database& database, const Path& data_dir,
                                const StorageSettings& storage) {
  ASSIGN_OR_RETURN(const std::string marker, ReadFile(data_dir / kRestoredMarker));
  const bool revoke = marker != kKeepTokens;
  if (revoke) {
    ASSIGN_OR_RETURN(const std::vector<std::string> revoked, AllTokenHashes(database));
    RETURN_IF_ERROR(RemoveRevokedTokenFiles(data_dir, revoked));
  }
  // The server would publish again a key that leaked and was revoked after the backup. Its keys are
  // spared only if it needs one to reach its storage, since it might not start without.
  const bool drop_keys = revoke && !(storage.s3 && storage.s3->keys->UsesOwnToken());
  ASSIGN_OR_RETURN(const std::vector<StoredIssuerKey> keys, ReadIssuerKeys(database));
  if (!keys.empty()) {
    if (drop_keys) RETURN_IF_ERROR(SaveIssuerKeysAtStart(database, {}));
    LogWarning(drop_keys ? "the issuer's keys have been revoked, and a new one will sign"
                         : "the issuer's keys are the restored ones; run `buildctl-ml identity "
                           "revoke --all` if any was revoked since");
  }
  RETURN_IF_ERROR(RestoreWithoutRecoveryFile(database, revoke, storage.s3.has_value()));
  if (revoke) {
    LogWarning(
        "the database is a restored one, so every token has been revoked. Log in with the new ",
        (data_dir / "admin.token").string(),
        ", make the other tokens again, and start each agent with a new join token");
  }
  LogWarning(
      "repositories, secrets and indexes are as the restored database has them; take away "
      "again any right that was withdrawn since");
  return RemoveTree(data_dir / kRecoveryFile);
}

absl::StatusOr<Fd> LockDataFolder(const Path& data_dir) {
  absl::StatusOr<Fd> lock = LockFile(data_dir / kDataLockFile);
  if (!absl::IsAlreadyExists(lock.status())) return lock;
  return absl::AlreadyExistsError(absl::StrCat("another server is using ", data_dir.string()));
}

// Opens and migrates the database, and records the key files of `expected` in it, since an older
// format had no table of them.
absl::StatusOr<std::unique_ptr<Database>> OpenKeepingKeys(const Path& data_dir,
                                                          const Expectations& expected) {
  ASSIGN_OR_RETURN(std::unique_ptr<Database> database, OpenMigrated(data_dir));
  for (const auto& [name, digest] : expected.keys) {
    RETURN_IF_ERROR(AddKeyFileIfNew(*database, name, digest));
  }
  return database;
}

absl::Status StartNewDatabase(const Path& data_dir) {
  ASSIGN_OR_RETURN(const auto recovery, ReadRecoveryVersion(data_dir / kRecoveryFile));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Database> database,
      OpenKeepingKeys(data_dir, {.keys = {{kSecretsKeyFile, ""}, {kSigningKeyFile, ""}}}));
  if (!recovery) return absl::OkStatus();
  // With the lost database's id, the new one gets all that the recovery file has at the next start.
  return AdoptDatabaseId(*database, recovery->id);
}

}  // namespace

absl::Status PrepareDataFolder(const Path& data_dir, const StorageSettings& storage) {
  RETURN_IF_ERROR(MakeDirectories(data_dir, 0700));
  ASSIGN_OR_RETURN(const Fd lock, LockDataFolder(data_dir));
  // Reports an unfinished restore first, since it explains any missing file. OpenMigrated gives
  // that error.
  if (Exists(data_dir / kRestoreMarker)) return OpenMigrated(data_dir).status();
  ASSIGN_OR_RETURN(const Expectations expected, ReadExpectations(data_dir));
  RETURN_IF_ERROR(CheckDatabaseIsThere(data_dir, expected));
  ASSIGN_OR_RETURN(std::optional<DatabaseVersion> recovery, MatchRecoveryFile(data_dir, expected));
  RETURN_IF_ERROR(CheckKeyFile(data_dir, kSecretsKeyFile, expected));
  RETURN_IF_ERROR(CheckKeyFile(data_dir, kSigningKeyFile, expected));
  // Fetches the bucket's recovery file if it is later, since the whole folder, with its own
  // recovery file, may be an old copy.
  if (recovery && storage.s3 && storage.replicate) {
    const absl::Status fetched = FetchLaterRecoveryFile(s3::Bucket(*storage.s3), data_dir);
    if (!fetched.ok()) LogWarning("cannot read the bucket's recovery file: ", fetched.message());
    ASSIGN_OR_RETURN(recovery, MatchRecoveryFile(data_dir, expected));
  }

  ASSIGN_OR_RETURN(const std::unique_ptr<Database> database, OpenKeepingKeys(data_dir, expected));
  const bool is_restored = Exists(data_dir / kRestoredMarker);
  const int64_t serial = expected.version.serial;
  if (recovery && (recovery->serial > serial || (is_restored && recovery->serial == serial))) {
    RETURN_IF_ERROR(RecoverFromFile(*database, data_dir, recovery->serial));
  } else if (is_restored) {
    RETURN_IF_ERROR(RecoverWithoutFile(*database, data_dir, storage));
  }
  RETURN_IF_ERROR(SkipUsedIds(*database, data_dir, storage, DatabaseAge::kUnknown));
  RETURN_IF_ERROR(RemoveTree(data_dir / kRestoredMarker));
  return SyncDirectory(data_dir);
}

absl::Status SkipIdsOfOldServer(const Path& data_dir, const StorageSettings& storage) {
  ASSIGN_OR_RETURN(const Fd lock, LockDataFolder(data_dir));
  ASSIGN_OR_RETURN(const Expectations expected, ReadExpectations(data_dir));
  ASSIGN_OR_RETURN(const std::unique_ptr<Database> database, OpenKeepingKeys(data_dir, expected));
  return SkipUsedIds(*database, data_dir, storage, DatabaseAge::kBehind);
}

absl::Status CheckDatabaseAndSecretsKey(const Path& data_dir) {
  ASSIGN_OR_RETURN(const Expectations expected, ReadExpectations(data_dir));
  if (expected.format != 0 && Exists(data_dir / kSecretsKeyFile)) {
    return CheckKeyFile(data_dir, kSecretsKeyFile, expected);
  }
  return absl::FailedPreconditionError(
      (data_dir / (expected.format == 0 ? kDatabaseFile : kSecretsKeyFile)).string() +
      " is not there; restore it first");
}

absl::Status RecordKeyFiles(const Path& data_dir, Readers& readers, Loop& loop) {
  ASSIGN_OR_RETURN(Expectations expected, readers.Get(QueryExpectations));
  for (const char* const name : {kSecretsKeyFile, kSigningKeyFile}) {
    if (!expected.keys[name].empty()) continue;
    ASSIGN_OR_RETURN(const std::string digest, DigestOfSecretFile(data_dir / name));
    RETURN_IF_ERROR(
        loop.Call([&](LoopContext& ctx) { return SaveKeyFile(ctx.database, name, digest); }));
  }
  return absl::OkStatus();
}

absl::Status AcceptLoss(const Path& data_dir, const std::string& file) {
  ASSIGN_OR_RETURN(const Fd lock, LockDataFolder(data_dir));
  ASSIGN_OR_RETURN(const Expectations expected, ReadExpectations(data_dir));
  const absl::Status problem = file == kDatabaseFile ? CheckDatabaseIsThere(data_dir, expected)
                               : file == kRecoveryFile
                                   ? MatchRecoveryFile(data_dir, expected).status()
                                   : CheckKeyFile(data_dir, file, expected);
  if (problem.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat((data_dir / file).string(), " is not lost, so nothing was changed"));
  }
  if (file == kDatabaseFile) {
    RETURN_IF_ERROR(StartNewDatabase(data_dir));
  } else if (expected.format == 0) {
    // Without a database, only the recovery file can be at fault.
    RETURN_IF_ERROR(RemoveTree(data_dir / kRecoveryFile));
  } else {
    ASSIGN_OR_RETURN(const std::unique_ptr<Database> database, OpenKeepingKeys(data_dir, expected));
    if (file == kRecoveryFile) {
      RETURN_IF_ERROR(SetAsideOutputs(*database));
      RETURN_IF_ERROR(WriteFileDurably(data_dir / kRestoredMarker, ""));
    } else {
      RETURN_IF_ERROR(DeleteKeyFile(*database, file));
    }
  }
  LogInfo("the next start goes on without the lost ", file);
  return absl::OkStatus();
}

}  // namespace buildml::server
