#include "server/control/loop.h"

#include <future>

#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "server/store/state.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kPauseAfterFailure = absl::Seconds(1);

}  // namespace

absl::Status Loop::Start(Hooks hooks) {
  hooks_ = std::move(hooks);
  RETURN_IF_ERROR(Load());
  thread_ = std::thread([this] { Work(); });
  return absl::OkStatus();
}

void Loop::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Loop::Post(Event event, std::function<void(const absl::Status&)> done) {
  std::unique_lock lock(mutex_);
  if (stopping_) {
    lock.unlock();
    if (done) done(absl::UnavailableError("the server is stopping"));
    return;
  }
  pending_.push_back({std::move(event), std::move(done)});
  lock.unlock();
  wake_.notify_one();
}

absl::Status Loop::Call(Event event) {
  const auto result = std::make_shared<std::promise<absl::Status>>();
  Post(std::move(event), [result](const absl::Status& status) { result->set_value(status); });
  return result->get_future().get();
}

absl::Status Loop::Health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

absl::Status Loop::Load() {
  return database_->Transact([this]() -> absl::Status {
    ASSIGN_OR_RETURN(StoredState stored, LoadLiveState(*database_));
    scheduler_ = std::make_unique<Scheduler>(
        settings_, [] { return RandomHex(16); }, std::move(stored), absl::Now());
    return absl::OkStatus();
  });
}

void Loop::Work() {
  absl::Time next_wake = absl::InfinitePast();
  for (bool last = false; !last;) {
    std::vector<Pending> batch;
    {
      std::unique_lock lock(mutex_);
      const absl::Duration wait =
          std::clamp(next_wake - absl::Now(), absl::ZeroDuration(), absl::Hours(24));
      wake_.wait_for(lock, absl::ToChronoNanoseconds(wait),
                     [this] { return stopping_ || !pending_.empty(); });
      batch.swap(pending_);
      last = stopping_;
    }
    const absl::Status committed = RunBatch(batch);
    if (committed.ok()) {
      next_wake = scheduler_->NextWake();
    } else {
      LogError("cannot commit; going back to what is stored: ", committed.message());
      scheduler_.reset();
      hooks_.reset();
      next_wake = absl::Now() + kPauseAfterFailure;
      const std::scoped_lock lock(mutex_);
      health_ = committed;
    }
    for (const Pending& pending : batch) {
      if (pending.done) pending.done(committed.ok() ? pending.status : committed);
    }
  }
}

absl::Status Loop::RunBatch(std::vector<Pending>& batch) {
  if (scheduler_ == nullptr) RETURN_IF_ERROR(Load());
  Turn turn = {*scheduler_, *database_, absl::Now()};
  const int64_t rows_before = database_->total_changes();
  std::vector<Changes> decided;
  const auto save = [&]() -> absl::Status {
    const Changes& changes = decided.emplace_back(scheduler_->TakeChanges());
    RETURN_IF_ERROR(SaveChanges(*database_, changes, turn.now));
    return hooks_.saved(turn, changes);
  };
  RETURN_IF_ERROR(database_->Transact([&]() -> absl::Status {
    RETURN_IF_ERROR(save());
    for (Pending& pending : batch) {
      pending.status = pending.event(turn);
      RETURN_IF_ERROR(save());
    }
    scheduler_->Advance(turn.now);
    return save();
  }));
  if (database_->total_changes() != rows_before) {
    hooks_.timed(absl::Now() - turn.now);
    const std::scoped_lock lock(mutex_);
    health_ = absl::OkStatus();
  }
  for (const Changes& changes : decided) hooks_.committed(changes);
  return absl::OkStatus();
}

}  // namespace buildml::server
