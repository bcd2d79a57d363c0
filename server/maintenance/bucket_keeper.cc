#include "server/maintenance/bucket_keeper.h"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/maintenance/recovery_file.h"
#include "server/maintenance/startup.h"

namespace buildml::server {
namespace {

constexpr char kOwnerKey[] = "owner";
// A log is sent when its attempt ends. This catches those that were missed, or have been removed.
constexpr absl::Duration kLogSurveyInterval = absl::Hours(1);
constexpr absl::Duration kOldBlobRetry = absl::Minutes(1);

std::string NewFolderId() { return RandomHex(16) + "\n"; }

// Logs when a task that is repeated starts to fail, and when it works again.
class FailureLogger {
 public:
  explicit FailureLogger(std::string task) : task_(std::move(task)) {}

  void Note(const absl::Status& status) {
    if (absl::IsCancelled(status) || std::exchange(failing_, !status.ok()) == !status.ok()) return;
    if (status.ok()) return LogInfo("can ", task_, " again");
    LogWarning("cannot ", task_, ": ", status.message());
  }

 private:
  const std::string task_;
  bool failing_ = false;
};

// Takes a bucket that has no owner.
absl::Status CheckOwner(const s3::Bucket& bucket, const std::string& folder_id) {
  const absl::StatusOr<std::string> owner = bucket.Get(kOwnerKey);
  if (absl::IsNotFound(owner.status())) return bucket.Put(kOwnerKey, folder_id);
  if (!owner.ok() || *owner == folder_id) return owner.status();
  return absl::FailedPreconditionError(
      absl::StrCat(bucket.name(), " belongs to another server's data folder"));
}

std::string LogPathOf(const Core& core, const v1::Attempt& attempt) {
  return core.logs.PathOf(attempt.id()).lexically_relative(core.data_dir);
}

// Those that expired last come first, so the search is short unless a log is unknown.
absl::StatusOr<std::set<std::string>> FindExpiredLogs(Core& core,
                                                      const std::set<std::string>& paths) {
  std::set<std::string> expired;
  int64_t last_used = INT64_MAX;
  int64_t id = 0;
  for (bool more = true; std::exchange(more, false) && expired.size() < paths.size();) {
    const auto take = [&](const Row& row) -> absl::Status {
      ASSIGN_OR_RETURN(const auto record, row.Parse<records::ExecutionRecord>(2));
      for (const v1::Attempt& attempt : record.attempts()) {
        if (std::string path = LogPathOf(core, attempt); paths.contains(path)) {
          expired.insert(std::move(path));
        }
      }
      last_used = row.Int(0);
      id = row.Int(1);
      more = true;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(core.readers.Read([&](Database& database) {
      return database.Query(
          "SELECT last_used, id, record FROM executions WHERE state = 'expired' "
          "AND (last_used, id) < (?, ?) ORDER BY last_used DESC, id DESC LIMIT 1000",
          {last_used, id}, take);
    }));
  }
  return expired;
}

}  // namespace

BucketKeeper::BucketKeeper(Core& core)
    : core_(core), bucket_(*core.settings.storage.s3), interval_(core.settings.storage.interval) {}

BucketKeeper::~BucketKeeper() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

absl::StatusOr<std::unique_ptr<BucketKeeper>> BucketKeeper::Start(Core& core) {
  if (!core.settings.storage.s3) return nullptr;
  std::unique_ptr<BucketKeeper> keeper(new BucketKeeper(core));
  BucketKeeper* const self = keeper.get();
  ASSIGN_OR_RETURN(self->folder_id_, ClaimBucket(self->bucket_, core.data_dir));
  self->threads_.emplace_back([self] { self->Watch(); });
  if (core.settings.storage.replicate) {
    core.Observe({.committed = [self](const Changes& changes) { self->OnCommitted(changes); }});
    self->threads_.emplace_back([self] { self->Replicate(); });
    self->threads_.emplace_back([self] { self->CopyOldBlobs(); });
  }
  return keeper;
}

absl::StatusOr<std::string> ClaimBucket(const s3::Bucket& bucket, const Path& data_dir) {
  const Path file = data_dir / kFolderIdFile;
  const bool is_first = !Exists(file);
  if (is_first) RETURN_IF_ERROR(WriteFileDurably(file, NewFolderId()));
  ASSIGN_OR_RETURN(std::string folder_id, ReadFile(file));
  const absl::Status status = CheckOwner(bucket, folder_id);
  // An outage must not keep a server down, but settings that have never worked should.
  if (status.ok() || (absl::IsUnavailable(status) && !is_first)) return folder_id;
  if (is_first) RETURN_IF_ERROR(RemoveTree(file));
  if (!absl::IsFailedPrecondition(status)) return Annotate(status, "cannot use the bucket");
  return absl::FailedPreconditionError(
      absl::StrCat(status.message(), "; give this one a prefix of its own or, if it is to replace ",
                   "that server, run buildd-ml once with --take-over"));
}

bool BucketKeeper::stopping() {
  const std::scoped_lock lock(mutex_);
  return stopping_;
}

bool BucketKeeper::WaitUntil(absl::Time time, const std::function<bool()>& or_until) {
  std::unique_lock lock(mutex_);
  wake_.wait_for(lock, absl::ToChronoNanoseconds(time - SteadyNow()),
                 [&] { return stopping_ || (or_until && or_until()); });
  return !stopping_;
}

void BucketKeeper::Watch() {
  FailureLogger trouble("reach the bucket");
  while (WaitUntil(SteadyNow() + interval_)) {
    const absl::Status status = CheckOwner(bucket_, folder_id_);
    if (absl::IsFailedPrecondition(status)) {
      LogError("another server has taken over ", bucket_.name(), "; this one is stopping");
      kill(getpid(), SIGTERM);
      return;
    }
    trouble.Note(status);
  }
}

void BucketKeeper::OnCommitted(const Changes& changes) {
  if (changes.ended_attempts.empty()) return;
  const std::scoped_lock lock(mutex_);
  for (const v1::Attempt& attempt : changes.ended_attempts) {
    finished_logs_.push_back(LogPathOf(core_, attempt));
  }
  wake_.notify_all();
}

absl::Status BucketKeeper::SendFinishedLogs(Replica& replica) {
  std::vector<std::string> paths;
  {
    const std::scoped_lock lock(mutex_);
    paths.swap(finished_logs_);
  }
  return replica.SendLogs(paths);
}

void BucketKeeper::Replicate() {
  Replica replica(core_.data_dir, bucket_, core_.vault, [this] { return stopping(); });
  FailureLogger trouble("copy the data folder to the bucket");
  const Replica::ExpiredLogs expired_logs = [this](const std::set<std::string>& paths) {
    return FindExpiredLogs(core_, paths);
  };
  absl::Time next_update = SteadyNow();
  absl::Time next_survey = next_update;
  while (WaitUntil(next_update, [this] { return !finished_logs_.empty(); })) {
    if (!SendFinishedLogs(replica).ok()) next_survey = SteadyNow();
    if (SteadyNow() < next_update) continue;
    const bool survey = SteadyNow() >= next_survey;
    // A server that has been replaced must not delete its successor's files.
    absl::Status status = CheckOwner(bucket_, folder_id_);
    if (status.ok()) status = replica.Update(survey ? expired_logs : nullptr);
    if (status.ok() && survey) next_survey = SteadyNow() + kLogSurveyInterval;
    // A file that went as it was being copied is no trouble; the next round does without it.
    if (!absl::IsNotFound(status)) trouble.Note(status);
    next_update = SteadyNow() + interval_;
  }
}

void BucketKeeper::CopyOldBlobs() {
  FailureLogger trouble("copy the artifacts on disk to the bucket");
  absl::Status status;
  do {
    status = core_.blobs.CopyToBucket([this] { return stopping(); });
    trouble.Note(status);
  } while (!status.ok() && WaitUntil(SteadyNow() + kOldBlobRetry));
}

absl::Status TakeOver(const Path& data_dir, const StorageSettings& settings) {
  if (!settings.s3) {
    return absl::InvalidArgumentError("--take-over needs a --config that has storage.s3");
  }
  RETURN_IF_ERROR(Annotate(CheckDatabaseAndSecretsKey(data_dir), "cannot take over"));
  const absl::StatusOr<Fd> lock = LockFile(data_dir / kDataLockFile);
  RETURN_IF_ERROR(Annotate(lock.status(), "cannot take over in a folder that is in use"));
  ASSIGN_OR_RETURN(const Vault vault, Vault::Open(data_dir / kSecretsKeyFile));
  const s3::Bucket bucket(*settings.s3);
  Replica replica(data_dir, bucket, vault, [] { return false; });
  if (settings.replicate) RETURN_IF_ERROR(replica.CheckKey());

  // The old server is shut out first. This folder gets the id last, so that no server starts in it
  // with files missing, and then deletes their copies.
  const std::string folder_id = NewFolderId();
  RETURN_IF_ERROR(bucket.Put(kOwnerKey, folder_id));
  if (settings.replicate) {
    ASSIGN_OR_RETURN(const int64_t files, replica.Fetch());
    RETURN_IF_ERROR(FetchLaterRecoveryFile(bucket, data_dir));
    LogInfo("fetched ", Count(files, "file"), ": keys, git mirrors and logs");
  }
  RETURN_IF_ERROR(WriteFileDurably(data_dir / kFolderIdFile, folder_id));
  LogInfo(data_dir.string(), " now owns ", bucket.name(), "; start the server as usual");
  return absl::OkStatus();
}

}  // namespace buildml::server
