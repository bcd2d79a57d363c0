#include "server/maintenance/last_ids_file.h"

#include <utility>

#include "common/api/data_folder.h"
#include "common/base/log.h"
#include "server/maintenance/replica.h"

namespace buildml::server {
namespace {

// The file is up to a second behind the database, and its copy in the bucket a few more.
constexpr int64_t kIdsSkipped = 1000;

absl::StatusOr<LastIds> ReadLastIdsFile(const Path& file) {
  if (!Exists(file)) return LastIds();
  return Readers(file).Get(ReadLastIdsCopy);
}

absl::StatusOr<LastIds> FetchLastIds(const s3::Bucket& bucket) {
  const absl::StatusOr<std::string> content = bucket.Get(ReplicaKey(kLastIdsFile));
  if (absl::IsNotFound(content.status())) return LastIds();
  RETURN_IF_ERROR(content.status());
  ASSIGN_OR_RETURN(const TempDir scratch, TempDir::Create());
  RETURN_IF_ERROR(WriteFile(scratch.path() / kLastIdsFile, *content, 0600));
  return ReadLastIdsFile(scratch.path() / kLastIdsFile);
}

}  // namespace

LastIdsWriter::LastIdsWriter(const Path& data_dir, Readers& readers, Mirrors& mirrors)
    : file_(data_dir / kLastIdsFile), readers_(readers), mirrors_(mirrors) {}

absl::Status LastIdsWriter::WriteIfChanged() {
  ASSIGN_OR_RETURN(LastIds last, readers_.Get(QueryLastIdsAndNumbers, written_));
  if (last == written_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const TempDir scratch, mirrors_.Scratch());
  RETURN_IF_ERROR(WriteLastIdsCopy(last, scratch.path() / kLastIdsFile));
  ASSIGN_OR_RETURN(const std::string content, ReadFile(scratch.path() / kLastIdsFile, GiB(1)));
  RETURN_IF_ERROR(WriteFileDurably(file_, content, 0600));
  written_ = std::move(last);
  return absl::OkStatus();
}

absl::Status SkipUsedIds(Database& database, const Path& data_dir, const StorageSettings& storage,
                         DatabaseAge age) {
  ASSIGN_OR_RETURN(const LastIds own, QueryLastIds(database));
  LastIds known = own;
  const auto merge = [&known](const absl::StatusOr<LastIds>& other, const std::string& name) {
    if (other.ok()) return known.Merge(*other);
    LogWarning(
        "cannot read ", name,
        ", so if the database is an older one, ids may be used again: ", other.status().message());
  };
  // The file need not name this database, since a backup from before databases had ids gets a new
  // one when it is restored.
  merge(ReadLastIdsFile(data_dir / kLastIdsFile), (data_dir / kLastIdsFile).string());
  if (storage.s3 && storage.replicate) {
    const s3::Bucket bucket(*storage.s3);
    const absl::StatusOr<LastIds> copy = FetchLastIds(bucket);
    // The bucket has not been claimed yet, unless this is a takeover, and may be another server's.
    if (!copy.ok() || copy->database_id == own.database_id || age == DatabaseAge::kBehind) {
      merge(copy, bucket.name() + ReplicaKey(kLastIdsFile));
    }
  }
  if (age == DatabaseAge::kUnknown && known.ids == own.ids) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int64_t next, SkipIdsPast(database, known, kIdsSkipped));
  LogWarning("the database may lack the latest runs, so their ids are skipped; the next is ", next);
  return absl::OkStatus();
}

}  // namespace buildml::server
