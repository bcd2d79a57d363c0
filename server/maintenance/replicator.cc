#include "server/maintenance/replicator.h"

#include "common/base/clock.h"
#include "server/storage/db/retention_state.h"
#include "server/storage/db/searches.h"

namespace buildml::server {
namespace {

// How often all logs are compared with the bucket. A log is sent when its attempt ends, so this
// only catches those that were missed or have been removed.
constexpr absl::Duration kLogSurveyInterval = absl::Hours(1);
constexpr absl::Duration kOldBlobRetry = absl::Minutes(1);

}  // namespace

Replicator::Replicator(const Path& data_dir, absl::Duration interval,
                       const BucketOwnership& ownership, const Vault& vault, Readers& readers,
                       BlobStore& blobs, LogStore& logs)
    : data_dir_(data_dir),
      interval_(interval),
      ownership_(ownership),
      readers_(readers),
      blobs_(blobs),
      logs_(logs),
      replica_(data_dir, ownership.bucket(), vault, [this] { return stopping_.load(); }) {
  folder_task_.Start(absl::ZeroDuration(), [this] { return Replicate(); });
  blob_task_.Start(absl::ZeroDuration(), [this] { return CopyOldBlobs(); });
}

LoopObserver Replicator::Observer() {
  return {.committed = [this](const Changes& changes) { OnCommitted(changes); }};
}

void Replicator::OnCommitted(const Changes& changes) {
  if (changes.ended_attempts.empty()) return;
  {
    const absl::MutexLock lock(&mutex_);
    for (const v1::Attempt& attempt : changes.ended_attempts) {
      for (std::string& path : LogPathsOf(attempt.id())) finished_logs_.push_back(std::move(path));
    }
  }
  folder_task_.Request();
}

absl::Duration Replicator::Replicate() {
  if (!SendFinishedLogs().ok()) next_survey_ = SteadyNow();
  if (stopping_) return absl::InfiniteDuration();
  if (const absl::Time now = SteadyNow(); now < next_update_) return next_update_ - now;
  const Replica::ExpiredLogs expired_logs = [this](const std::set<std::string>& paths) {
    return FindExpiredLogs(paths);
  };
  const bool survey = SteadyNow() >= next_survey_;
  // Checks ownership first, so that a replaced server does not delete its successor's files.
  absl::Status status = ownership_.Check();
  if (status.ok()) status = replica_.Update(survey ? expired_logs : nullptr);
  if (status.ok() && survey) next_survey_ = SteadyNow() + kLogSurveyInterval;
  // A file that went as it was being copied is no failure; the next round does without it.
  if (!absl::IsNotFound(status)) folder_failures_.Note(status);
  next_update_ = SteadyNow() + interval_;
  return interval_;
}

absl::Duration Replicator::CopyOldBlobs() {
  const absl::Status status = blobs_.CopyToBucket([this] { return stopping_.load(); });
  blob_failures_.Note(status);
  return status.ok() ? absl::InfiniteDuration() : kOldBlobRetry;
}

absl::Status Replicator::SendFinishedLogs() {
  std::vector<std::string> paths;
  {
    const absl::MutexLock lock(&mutex_);
    paths.swap(finished_logs_);
  }
  return replica_.SendLogs(paths);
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
      for (std::string& path : LogPathsOf(log.name)) {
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
      for (std::string& path : LogPathsOf(id)) {
        if (paths.contains(path)) expired.insert(std::move(path));
      }
    }
  }
  return expired;
}

std::vector<std::string> Replicator::LogPathsOf(const std::string& attempt_id) const {
  return {logs_.PathOf(attempt_id).lexically_relative(data_dir_).string(),
          logs_.TimesPathOf(attempt_id).lexically_relative(data_dir_).string()};
}

}  // namespace buildml::server
