#include "server/maintenance/replicator.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/data_folder.h"
#include "common/base/clock.h"
#include "server/storage/db/retention_state.h"
#include "server/storage/db/searches.h"

namespace buildml::server {
namespace {

// How often all logs are compared with the bucket. A log is sent when its attempt ends, so this
// only catches those that were missed or have been removed.
constexpr absl::Duration kLogSurveyInterval = absl::Hours(1);
constexpr absl::Duration kOldBlobRetry = absl::Minutes(1);
// How long a mirror's copy is tried before the submission or the job that needs it fails.
constexpr absl::Duration kMirrorCopyPatience = absl::Seconds(20);
constexpr absl::Duration kMirrorCopyRetry = absl::Milliseconds(200);

// The paths of an attempt's log and of its times, in the data folder.
std::vector<std::string> LogPathsOf(const LogStore& logs, const Path& data_dir,
                                    const std::string& attempt_id) {
  return {logs.PathOf(attempt_id).lexically_relative(data_dir).string(),
          logs.TimesPathOf(attempt_id).lexically_relative(data_dir).string()};
}

// An error that its caller takes for an outage, and not for a missing commit or log.
absl::Status AsCopyFailure(absl::string_view what, const absl::Status& status) {
  if (status.ok()) return status;
  return absl::UnavailableError(
      absl::StrCat("cannot copy ", what, " to the bucket: ", status.message()));
}

absl::Status CopyMirror(Replica& replica, const std::string& mirror) {
  absl::Status status = replica.UpdateMirror(mirror);
  for (const absl::Time end = SteadyNow() + kMirrorCopyPatience;
       (absl::IsUnavailable(status) || absl::IsNotFound(status)) && SteadyNow() < end;) {
    absl::SleepFor(kMirrorCopyRetry);
    status = replica.UpdateMirror(mirror);
  }
  return AsCopyFailure("the source", status);
}

}  // namespace

Replicator::Replicator(const Path& data_dir, absl::Duration interval,
                       const BucketOwnership& ownership, const Vault& vault, Readers& readers,
                       BlobStore& blobs, LogStore& logs, Barrier& barrier)
    : data_dir_(data_dir),
      interval_(interval),
      ownership_(ownership),
      readers_(readers),
      blobs_(blobs),
      logs_(logs),
      barrier_(barrier),
      replica_(std::make_shared<Replica>(data_dir, ownership.bucket(), vault,
                                         [stopping = stopping_] { return stopping->load(); })) {}

void Replicator::Start() {
  folder_task_.Start(absl::ZeroDuration(), [this] { return Replicate(); });
  blob_task_.Start(absl::ZeroDuration(), [this] { return CopyOldBlobs(); });
}

LoopObserver Replicator::Observer() {
  return {.committed = [this](const Changes& changes) { OnCommitted(changes); }};
}

void Replicator::CopyAtOnce(Mirrors& mirrors) {
  mirrors.CopyWith(
      [replica = replica_](const std::string& mirror) { return CopyMirror(*replica, mirror); });
  logs_.CopyWith([replica = replica_, &logs = logs_, data_dir = data_dir_](const std::string& id) {
    return AsCopyFailure("the log", replica->SendLogs(LogPathsOf(logs, data_dir, id)));
  });
}

absl::Status Replicator::Flush() {
  RETURN_IF_ERROR(SendFinishedLogs());
  RETURN_IF_ERROR(replica_->UpdateFolder());
  // They cannot pass a barrier that has closed, and the database's copy then has all that counts.
  return barrier_.enabled() ? absl::OkStatus() : SendRecoveryFiles();
}

// Recovery files that were ahead of the database's copy would make a takeover look like the restore
// of an old backup.
absl::Status Replicator::SendRecoveryFiles() {
  return replica_->UpdateRecoveryFiles([this] { return barrier_.WaitUnlessStalled(); });
}

void Replicator::OnCommitted(const Changes& changes) {
  if (changes.ended_attempts.empty()) return;
  {
    const absl::MutexLock lock(&mutex_);
    for (const v1::Attempt& attempt : changes.ended_attempts) {
      for (std::string& path : LogPathsOf(logs_, data_dir_, attempt.id()))
        finished_logs_.push_back(std::move(path));
    }
  }
  folder_task_.Request();
}

absl::Duration Replicator::Replicate() {
  if (!SendFinishedLogs().ok()) next_survey_ = SteadyNow();
  if (*stopping_) return absl::InfiniteDuration();
  if (const absl::Time now = SteadyNow(); now < next_update_) return next_update_ - now;
  // Checks ownership first, so that a replaced server does not delete its successor's files.
  absl::Status status = ownership_.Check();
  if (status.ok()) {
    // The keys and the token files are made before the recovery file is.
    status = SendRecoveryFiles();
    const bool has_recovery_file = replica_->HasCopyOf(kRecoveryFile);
    status.Update(replica_->UpdateFolder());
    if (status.ok() && has_recovery_file) has_copied_folder_ = true;
    if (!absl::IsUnavailable(status) && SteadyNow() >= next_survey_) status.Update(SurveyLogs());
  }
  // A file that went as it was being copied is no failure; the next round does without it.
  if (!absl::IsNotFound(status)) folder_failures_.Note(status);
  next_update_ = SteadyNow() + interval_;
  return interval_;
}

absl::Status Replicator::SurveyLogs() {
  RETURN_IF_ERROR(replica_->UpdateLogs(
      [this](const std::set<std::string>& paths) { return FindExpiredLogs(paths); }));
  has_copied_logs_ = true;
  next_survey_ = SteadyNow() + kLogSurveyInterval;
  return absl::OkStatus();
}

absl::Duration Replicator::CopyOldBlobs() {
  const absl::Status status = blobs_.CopyToBucket([this] { return stopping_->load(); });
  blob_failures_.Note(status);
  has_copied_blobs_ = status.ok();
  return status.ok() ? absl::InfiniteDuration() : kOldBlobRetry;
}

absl::Status Replicator::SendFinishedLogs() {
  std::vector<std::string> paths;
  {
    const absl::MutexLock lock(&mutex_);
    paths.swap(finished_logs_);
  }
  return replica_->SendLogs(paths);
}

// The executions that expired last come first, so the search is short unless a log is unknown.
absl::StatusOr<std::set<std::string>> Replicator::FindExpiredLogs(
    const std::set<std::string>& paths) {
  std::set<std::string> expired;
  // The logs that expired lately are listed by themselves, since their executions may be gone.
  for (int64_t before = INT64_MAX; expired.size() < paths.size();) {
    ASSIGN_OR_RETURN(const std::vector<QueuedFile> page, readers_.Get(ListExpiredLogs, before));
    if (page.empty()) break;
    before = page.back().id;
    for (const QueuedFile& log : page) {
      for (std::string& path : LogPathsOf(logs_, data_dir_, log.name)) {
        if (paths.contains(path)) expired.insert(std::move(path));
      }
    }
  }
  for (ExpiredCursor cursor; !cursor.at_end && expired.size() < paths.size();) {
    ASSIGN_OR_RETURN(const std::vector<std::string> attempts,
                     readers_.Get([&cursor](Database& database) {
                       return NextExpiredAttemptIds(database, cursor);
                     }));
    for (const std::string& id : attempts) {
      for (std::string& path : LogPathsOf(logs_, data_dir_, id)) {
        if (paths.contains(path)) expired.insert(std::move(path));
      }
    }
  }
  // The database's copy must have given them up too.
  if (!expired.empty()) RETURN_IF_ERROR(barrier_.WaitUnlessStalled());
  return expired;
}

}  // namespace buildml::server
