#include "server/failover/database_sender.h"

#include <algorithm>

#include "common/api/data_folder.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "server/storage/db/migrate.h"

namespace buildml::server::failover {
namespace {

constexpr absl::Duration kRoundInterval = absl::Seconds(1);
constexpr absl::Duration kCheckpointInterval = absl::Seconds(2);
constexpr absl::Duration kLeastPatience = absl::Seconds(20);
constexpr int kLargestPatienceFactor = 4;
// The slowest that Litestream is at first expected to copy a whole database.
constexpr Bytes kCopiedPerSecond = MiB(5);

}  // namespace

DatabaseSender::DatabaseSender(Settings settings, const Folder& folder, Lease& lease)
    : settings_(std::move(settings)),
      work_dir_(folder.path() / "sent"),
      database_(folder.data_dir() / kDatabaseFile),
      lease_(lease),
      is_needed_(!lease.record().copy.empty()),
      copied_at_(SteadyNow()),
      named_copy_(lease.record().copy) {}

void DatabaseSender::Start() {
  task_.Start(absl::ZeroDuration(), [this] { return RunRound(); });
}

void DatabaseSender::AllowFirstCopy() {
  is_allowed_ = true;
  task_.Request();
}

void DatabaseSender::Stop() {
  task_.Stop();
  litestream_.reset();
  guard_.reset();
}

absl::Status DatabaseSender::Sync(const std::function<bool()>& cancelled) {
  if (!is_needed_) return absl::OkStatus();
  absl::ReleasableMutexLock first(&mutex_);
  const int64_t round = rounds_started_ + 1;
  first.Release();
  task_.Request();
  while (!task_.stopping() && !(cancelled && cancelled())) {
    const absl::MutexLock lock(&mutex_);
    if (rounds_ended_ < round) round_ended_.WaitWithTimeout(&mutex_, absl::Milliseconds(100));
    if (rounds_ended_ < round) continue;
    return last_status_.ok() ? last_status_ : absl::UnavailableError(last_status_.message());
  }
  return absl::CancelledError("cancelled");
}

absl::Duration DatabaseSender::Lag() const {
  const absl::MutexLock lock(&mutex_);
  return SteadyNow() - copied_at_;
}

absl::Duration DatabaseSender::FailingFor() const {
  const absl::MutexLock lock(&mutex_);
  return failing_for_;
}

std::vector<std::string> DatabaseSender::CopiesInUse() const {
  const absl::MutexLock lock(&mutex_);
  std::vector<std::string> copies = {copy_, named_copy_, former_copy_};
  std::erase(copies, "");
  return copies;
}

absl::Duration DatabaseSender::RunRound() {
  const absl::Time start = SteadyNow();
  {
    const absl::MutexLock lock(&mutex_);
    ++rounds_started_;
  }
  const absl::Status status = Send();
  failures_.Note(status);
  {
    const absl::MutexLock lock(&mutex_);
    rounds_ended_ = rounds_started_;
    last_status_ = status;
    if (status.ok()) copied_at_ = start;
    // A copy that only needs more time would be no quicker on a standby.
    const bool may_be_slow =
        absl::IsDeadlineExceeded(status) && patience_factor_ <= kLargestPatienceFactor;
    failing_since_ =
        status.ok() || may_be_slow ? absl::InfiniteFuture() : std::min(failing_since_, SteadyNow());
    failing_for_ = std::max(SteadyNow() - failing_since_, absl::ZeroDuration());
    round_ended_.SignalAll();
  }
  if (!status.ok() || SteadyNow() < next_checkpoint_) return kRoundInterval;
  if (const absl::Status checkpointed = Checkpoint(); !checkpointed.ok()) {
    if (!task_.stopping()) LogWarning("starting a new copy: ", checkpointed.message());
    litestream_.reset();
  }
  next_checkpoint_ = SteadyNow() + kCheckpointInterval;
  return kRoundInterval;
}

absl::Status DatabaseSender::Send() {
  if (litestream_ != nullptr && litestream_->HasEnded()) {
    LogWarning("starting a new copy: Litestream has ended");
    litestream_.reset();
  }
  if (litestream_ == nullptr) RETURN_IF_ERROR(StartCopy());
  // Set after the first copy's bulk, for which nobody need wait, and before one more sync, so that
  // the copy has all that Sync has let pass.
  if (is_allowed_ && has_synced_) is_needed_ = true;
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(database_, error));
  const absl::Duration patience =
      (kLeastPatience + absl::Seconds(error ? 0 : size / kCopiedPerSecond.count())) *
      patience_factor_;
  const absl::Status synced = guard_->WhilePinned(!has_synced_, [&] {
    return litestream_->Sync(true, patience, [this] { return task_.stopping(); });
  });
  if (absl::IsDeadlineExceeded(synced) && !has_synced_) patience_factor_ *= 2;
  // A first sync that fails may have left Litestream without its read lock.
  if (!synced.ok() && (!has_synced_ || litestream_->HasEnded())) litestream_.reset();
  RETURN_IF_ERROR(synced);
  if (!std::exchange(has_synced_, true)) next_checkpoint_ = SteadyNow() + kCheckpointInterval;
  if (is_allowed_ && !is_needed_) task_.Request();
  return is_needed_ && !is_named_ ? NameCopy() : absl::OkStatus();
}

absl::Status DatabaseSender::StartCopy() {
  is_named_ = false;
  has_synced_ = false;
  if (SteadyNow() < next_start_) return absl::UnavailableError("Litestream keeps failing");
  next_start_ = SteadyNow() + kRoundInterval;
  const std::string copy = TermPrefix(lease_.record().term) + RandomHex(4);
  {
    const absl::MutexLock lock(&mutex_);
    copy_ = copy;
  }
  ASSIGN_OR_RETURN(guard_, WalGuard::Open(database_));
  ASSIGN_OR_RETURN(litestream_,
                   Litestream::Start(settings_, work_dir_, database_, copy, {"replicate"}));
  return absl::OkStatus();
}

absl::Status DatabaseSender::NameCopy() {
  absl::ReleasableMutexLock lock(&mutex_);
  const std::string copy = copy_;
  // A write that seems to fail may take effect, so the copy is in use from here on.
  if (named_copy_ != copy) former_copy_ = std::exchange(named_copy_, copy);
  lock.Release();
  const int64_t format = std::ssize(Migrations());
  lease_.Change([&](LeaseRecord& record) {
    record.copy = copy;
    record.format = format;
  });
  RETURN_IF_ERROR(lease_.Write());
  is_named_ = true;
  LogInfo("a standby can take over from the copy in ", copy);
  return absl::OkStatus();
}

absl::Status DatabaseSender::Checkpoint() {
  if (litestream_->IsTakingSnapshot()) return absl::OkStatus();
  RETURN_IF_ERROR(WalGuard::WhileWritesWait([this] {
    return litestream_->Sync(false, kLeastPatience, [this] { return task_.stopping(); });
  }));
  // Litestream starts its snapshots by its own timer.
  return litestream_->IsTakingSnapshot()
             ? absl::AbortedError("a snapshot began during a checkpoint, and may be damaged")
             : absl::OkStatus();
}

}  // namespace buildml::server::failover
