#include "server/maintenance/file_retention.h"

#include <algorithm>

#include "common/api/reports.h"
#include "server/storage/db/executions.h"

namespace buildml::server {
namespace {

// How many executions are read, and at most expired, in one transaction.
constexpr int64_t kUnusedPage = 32;
// How long a log that has been removed is remembered, for its copy in the bucket.
constexpr absl::Duration kRemovedLogMemory = absl::Hours(24 * 7);

}  // namespace

absl::StatusOr<RemovedFiles> FileRetention::Prune(absl::Time now,
                                                  const std::function<Bytes()>& shortfall) {
  RemovedFiles removed;
  // Queues the uploads that no build came to name, such as lost attempts' outputs.
  for (const std::string& sha256 : blobs_.Sweep(now)) {
    ASSIGN_OR_RETURN(const bool kept, readers_.Get(IsBlobKept, sha256));
    if (kept) continue;
    RETURN_IF_ERROR(write_([&](Database& database) { return QueueBlob(database, sha256); }));
  }
  RETURN_IF_ERROR(ExpireOldAndExcess(now, removed));
  // The disk is freed even while the bucket is out of reach.
  absl::Status status = RemoveQueued(now, removed);
  status.Update(FreeDisk(shortfall(), now, removed));
  RETURN_IF_ERROR(status);
  for (int64_t forgotten = 1; forgotten > 0;) {
    RETURN_IF_ERROR(write_([&](Database& database) -> absl::Status {
      ASSIGN_OR_RETURN(forgotten, ForgetSomeRemovedLogs(database, now - kRemovedLogMemory));
      return absl::OkStatus();
    }));
  }
  return removed;
}

absl::Status FileRetention::ExpireOldAndExcess(absl::Time now, RemovedFiles& removed) {
  const auto must_go = [&](Database& database, const Unused& execution) -> absl::StatusOr<bool> {
    if (execution.last_used < LimitOf(settings_.max_age, now)) return true;
    if (settings_.max_size == Bytes()) return false;
    ASSIGN_OR_RETURN(const Bytes stored, StoredSize(database));
    return stored > settings_.max_size;
  };
  for (Unused last;;) {
    RETURN_IF_ERROR(FinishExpiries());
    ASSIGN_OR_RETURN(const std::vector<Unused> unused, readers_.Get(ListUnused, last, kUnusedPage));
    if (unused.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool any, readers_.Get(must_go, unused.front()));
    if (!any) return absl::OkStatus();
    RETURN_IF_ERROR(write_([&](Database& database) -> absl::Status {
      int64_t files_left = kFilesExpiredAtOnce;
      for (const Unused& execution : unused) {
        ASSIGN_OR_RETURN(const bool goes, must_go(database, execution));
        if (!goes || files_left <= 0) break;
        last = execution;
        ASSIGN_OR_RETURN(const std::optional<int64_t> files, Expire(database, execution));
        files_left -= files.value_or(0);
        removed.executions += files ? 1 : 0;
      }
      return absl::OkStatus();
    }));
  }
}

absl::Status FileRetention::FreeDisk(Bytes shortfall, absl::Time now, RemovedFiles& removed) {
  const Bytes goal = removed.on_disk + shortfall;
  absl::Status blobs_removed;
  for (Unused last; removed.on_disk < goal;) {
    ASSIGN_OR_RETURN(const std::vector<Unused> unused, readers_.Get(ListUnused, last, 1));
    if (unused.empty()) break;
    last = unused.front();
    // A build in the bucket frees only its log, so it is spared if all logs would not be enough.
    ASSIGN_OR_RETURN(const Bytes logs, readers_.Get(StoredLogSize));
    if (blobs_.has_bucket() && logs < goal - removed.on_disk) {
      ASSIGN_OR_RETURN(const bool in_bucket, HasFileInBucket(last.id));
      if (in_bucket) continue;
    }
    RETURN_IF_ERROR(write_([&](Database& database) -> absl::Status {
      ASSIGN_OR_RETURN(const std::optional<int64_t> files, Expire(database, last));
      removed.executions += files ? 1 : 0;
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(FinishExpiries());
    RETURN_IF_ERROR(RemoveQueuedLogs(now, removed));
    if (blobs_removed.ok()) blobs_removed = RemoveQueuedBlobs(removed);
    // Without a bucket, going on would expire every build and free no more than their logs.
    if (!blobs_.has_bucket()) RETURN_IF_ERROR(blobs_removed);
  }
  return blobs_removed;
}

absl::StatusOr<bool> FileRetention::HasFileInBucket(ExecutionId id) {
  ASSIGN_OR_RETURN(const records::ExecutionRecord record, readers_.Get(ReadExecution, id));
  return std::ranges::any_of(BlobsOf(record.outcome()), [this](const v1::File* file) {
    return !blobs_.IsOnDisk(file->sha256());
  });
}

absl::StatusOr<bool> FileRetention::ExpireOne(const Unused& execution, absl::Time now) {
  std::optional<int64_t> files;
  RETURN_IF_ERROR(write_([&](Database& database) -> absl::Status {
    ASSIGN_OR_RETURN(files, Expire(database, execution));
    return absl::OkStatus();
  }));
  RemovedFiles removed;
  RETURN_IF_ERROR(RemoveQueued(now, removed));
  return files.has_value();
}

absl::Status FileRetention::RemoveQueued(absl::Time now, RemovedFiles& removed) {
  RETURN_IF_ERROR(FinishExpiries());
  RETURN_IF_ERROR(RemoveQueuedLogs(now, removed));
  return RemoveQueuedBlobs(removed);
}

absl::Status FileRetention::FinishExpiries() {
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<ExecutionId> id, readers_.Get(FindUnfinishedExpiry));
    if (!id) return absl::OkStatus();
    RETURN_IF_ERROR(
        write_([&id](Database& database) { return ContinueExpiry(database, *id).status(); }));
  }
}

absl::Status FileRetention::RemoveQueuedLogs(absl::Time now, RemovedFiles& removed) {
  while (true) {
    ASSIGN_OR_RETURN(const std::vector<QueuedFile> page, readers_.Get(ListQueuedLogs));
    if (page.empty()) return absl::OkStatus();
    for (const QueuedFile& log : page) {
      const Bytes size(logs_.Size(log.name));
      RETURN_IF_ERROR(logs_.Remove(log.name));
      removed.size += size;
      removed.on_disk += size;
    }
    RETURN_IF_ERROR(write_([&](Database& database) -> absl::Status {
      for (const QueuedFile& log : page) RETURN_IF_ERROR(MarkLogRemoved(database, log.id, now));
      return absl::OkStatus();
    }));
  }
}

absl::StatusOr<bool> FileRetention::IsKept(const std::string& sha256) {
  ASSIGN_OR_RETURN(const bool kept, readers_.Get(IsBlobKept, sha256));
  // An endless wait could keep retention from freeing the disk whose lack of room is the cause.
  if (!kept) RETURN_IF_ERROR(barrier_.WaitUnlessStalled());
  return kept;
}

absl::Status FileRetention::RemoveQueuedBlobs(RemovedFiles& removed) {
  absl::Status first_failure;
  for (int64_t after = 0;;) {
    ASSIGN_OR_RETURN(const std::vector<QueuedFile> page, readers_.Get(ListQueuedBlobs, after));
    if (page.empty()) return first_failure;
    after = page.back().id;
    std::vector<int64_t> done;
    bool is_outage = false;
    for (const QueuedFile& blob : page) {
      const absl::StatusOr<BlobStore::Removal> removal =
          blobs_.Remove(blob.name, [&] { return IsKept(blob.name); });
      first_failure.Update(removal.status());
      is_outage = absl::IsUnavailable(removal.status());
      if (is_outage) break;
      if (!removal.ok() || removal->in_use) continue;
      removed.size += removal->size;
      removed.on_disk += removal->on_disk;
      done.push_back(blob.id);
    }
    RETURN_IF_ERROR(write_([&done](Database& database) -> absl::Status {
      for (const int64_t id : done) RETURN_IF_ERROR(DequeueBlob(database, id));
      return absl::OkStatus();
    }));
    if (is_outage) return first_failure;
  }
}

}  // namespace buildml::server
