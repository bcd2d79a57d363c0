#include "server/loop/barrier.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <utility>

namespace buildml::server {
namespace {

constexpr std::chrono::milliseconds kBarrierPoll(100);

absl::Status BarrierClosed() {
  return absl::UnavailableError(
      "the server is stopping, so a change that was asked for may or may not last");
}

}  // namespace

void Barrier::Enable(std::function<void()> wake) {
  const absl::MutexLock lock(&mutex_);
  wake_ = std::move(wake);
  enabled_ = true;
}

void Barrier::BeginBatch() {
  if (!enabled_) return;
  const absl::MutexLock lock(&mutex_);
  in_batch_ = true;
}

// A reader can see a batch's rows before the loop hears of the commit. So whoever came during the
// batch waits for it too.
void Barrier::EndBatch(bool has_written) {
  if (!enabled_) return;
  const absl::MutexLock lock(&mutex_);
  in_batch_ = false;
  if (has_written) ++changes_;
  if (waiters_.empty() || waiters_.back().needs) return;
  for (auto waiter = waiters_.rbegin(); waiter != waiters_.rend() && !waiter->needs; ++waiter) {
    waiter->needs = changes_;
  }
  wake_();
}

void Barrier::NoteChange() {
  const absl::MutexLock lock(&mutex_);
  ++changes_;
}

void Barrier::Then(std::function<void()> action) {
  if (!enabled_) return action();
  Add(
      [action = std::move(action)](const absl::Status& status) {
        if (status.ok()) action();
      },
      /*is_patient=*/true);
}

void Barrier::Ask(Done done) {
  if (!enabled_) return done(absl::OkStatus());
  Add(std::move(done), /*is_patient=*/false);
}

void Barrier::Add(Done done, bool is_patient) {
  absl::ReleasableMutexLock lock(&mutex_);
  const bool is_clear = !in_batch_ && copied_ == changes_ && waiters_.empty() && !is_passing_;
  if (is_clear || closed_) {
    lock.Release();
    return done(is_clear ? absl::OkStatus() : BarrierClosed());
  }
  Waiter& waiter = waiters_.emplace_back();
  waiter.is_patient = is_patient;
  waiter.done = std::move(done);
  if (in_batch_) return;
  waiter.needs = changes_;
  wake_();
}

absl::Status Barrier::Wait(const std::function<bool()>& cancelled) {
  return Block(/*is_patient=*/true, cancelled);
}

absl::Status Barrier::WaitUnlessStalled() { return Block(/*is_patient=*/false, nullptr); }

absl::Status Barrier::Block(bool is_patient, const std::function<bool()>& cancelled) {
  if (!enabled_) return absl::OkStatus();
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = promise->get_future();
  Add([promise](const absl::Status& status) { promise->set_value(status); }, is_patient);
  while (result.wait_for(kBarrierPoll) != std::future_status::ready) {
    if (cancelled && cancelled()) return absl::CancelledError("cancelled");
  }
  return result.get();
}

std::optional<int64_t> Barrier::NextRound() const {
  const absl::MutexLock lock(&mutex_);
  for (const Waiter& waiter : waiters_) {
    if (waiter.needs && *waiter.needs > copied_) return changes_;
  }
  return std::nullopt;
}

void Barrier::Pass(int64_t mark) {
  while (true) {
    absl::ReleasableMutexLock lock(&mutex_);
    copied_ = std::max(copied_, mark);
    is_passing_ = !waiters_.empty() && waiters_.front().needs.value_or(copied_ + 1) <= copied_;
    if (!is_passing_) return;
    const Done done = std::move(waiters_.front().done);
    waiters_.pop_front();
    lock.Release();
    done(absl::OkStatus());
  }
}

void Barrier::Refuse(const absl::Status& status) {
  std::deque<Waiter> refused;
  {
    const absl::MutexLock lock(&mutex_);
    std::deque<Waiter> kept;
    for (Waiter& waiter : waiters_) {
      (waiter.is_patient ? kept : refused).push_back(std::move(waiter));
    }
    waiters_.swap(kept);
  }
  for (const Waiter& waiter : refused) waiter.done(status);
}

void Barrier::Close() {
  std::deque<Waiter> refused;
  {
    const absl::MutexLock lock(&mutex_);
    closed_ = true;
    refused.swap(waiters_);
  }
  for (const Waiter& waiter : refused) waiter.done(BarrierClosed());
}

int64_t Barrier::waiting() const {
  const absl::MutexLock lock(&mutex_);
  return static_cast<int64_t>(waiters_.size());
}

}  // namespace buildml::server
