#include "server/loop/loop.h"

#include <future>

#include "absl/time/clock.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/units.h"
#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kPauseAfterFailure = absl::Seconds(1);
// How long a stop waits for the barrier, so that calls which have taken effect get their answers.
constexpr absl::Duration kLastRoundPatience = absl::Seconds(2);
// Limits the events in one batch. A batch's orders go out together and their answers come back
// together, so without a limit the answers of thousands of agents would hold up every other caller.
constexpr size_t kMostStepsInBatch = 256;

}  // namespace

Loop::Loop(const SchedulerSettings& settings, std::unique_ptr<Database> database, RunMemory* memory)
    : database_(std::move(database)),
      scheduler_(
          settings, *database_, [] { return RandomHex(16); }, memory) {}

Loop::~Loop() { Stop(); }

absl::Status Loop::Start(Hooks hooks) {
  hooks_ = std::move(hooks);
  RETURN_IF_ERROR(scheduler_.Load(absl::Now()));
  // Loading can cancel runs.
  barrier_.NoteChange();
  thread_ = std::thread([this] { Work(); });
  return absl::OkStatus();
}

void Loop::Stop() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  wake_.Signal();
  if (thread_.joinable()) thread_.join();
  const absl::Time end = SteadyNow() + kLastRoundPatience;
  barrier_.Wait([end] { return SteadyNow() > end; }).IgnoreError();
  barrier_.Close();
}

void Loop::Post(Event event, Done done) { Add({.event = std::move(event)}, std::move(done)); }

void Loop::PostToScheduler(Event event, Done done) {
  Add({.event = std::move(event), .uses_database = false}, std::move(done));
}

void Loop::Add(PersistentScheduler::Step step, Done done) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (stopping_) {
    lock.Release();
    if (done) done(absl::UnavailableError("the server is stopping"));
    return;
  }
  pending_.push_back({std::move(step), std::move(done)});
  lock.Release();
  wake_.Signal();
}

absl::Status Loop::Call(Event event) {
  const auto result = std::make_shared<std::promise<absl::Status>>();
  Post(std::move(event), [result](const absl::Status& status) { result->set_value(status); });
  return result->get_future().get();
}

absl::Status Loop::Health(absl::Duration patience) const {
  const absl::MutexLock lock(&mutex_);
  if (SteadyNow() - busy_since_ > patience) {
    return absl::UnavailableError("the scheduler has been stuck for over " +
                                  HumanDuration(patience));
  }
  return health_;
}

std::optional<Loop::Batch> Loop::TakeBatch(absl::Time wake) {
  const absl::MutexLock lock(&mutex_);
  busy_since_ = absl::InfiniteFuture();
  if (!stopping_ && pending_.empty()) wake_.WaitWithTimeout(&mutex_, wake - absl::Now());
  if (stopping_ && pending_.empty()) return std::nullopt;
  busy_since_ = SteadyNow();
  Batch batch;
  for (; !pending_.empty() && batch.steps.size() < kMostStepsInBatch; pending_.pop_front()) {
    batch.steps.push_back(std::move(pending_.front().step));
    batch.callers.push_back(std::move(pending_.front().done));
  }
  return batch;
}

void Loop::Work() {
  absl::Time next_wake = absl::InfinitePast();
  while (std::optional<Batch> taken = TakeBatch(next_wake)) {
    Batch& batch = *taken;
    const absl::Status committed = RunBatch(batch);
    if (committed.ok()) {
      next_wake = scheduler_.NextWake();
    } else {
      LogError("cannot commit; going back to what is stored: ", committed.message());
      hooks_.reset();
      next_wake = absl::Now() + kPauseAfterFailure;
      const absl::MutexLock lock(&mutex_);
      health_ = committed;
    }
    for (size_t index = 0; index < batch.steps.size(); ++index) {
      const Done& done = batch.callers[index];
      if (done) done(committed.ok() ? batch.steps[index].status : committed);
    }
  }
}

absl::Status Loop::RunBatch(Batch& batch) {
  const absl::Time now = absl::Now();
  const int64_t rows_before = database_->total_changes();
  barrier_.BeginBatch();
  absl::StatusOr<std::vector<Changes>> decided = scheduler_.Run(batch.steps, now, hooks_.saved);
  const bool has_written = database_->total_changes() != rows_before;
  barrier_.EndBatch(has_written);
  RETURN_IF_ERROR(decided.status());
  if (has_written) {
    hooks_.timed(absl::Now() - now);
    const absl::MutexLock lock(&mutex_);
    health_ = absl::OkStatus();
  }
  for (Changes& changes : *decided) hooks_.committed(std::move(changes));
  return absl::OkStatus();
}

}  // namespace buildml::server
