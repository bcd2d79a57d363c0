#include "common/base/periodic_task.h"

#include <utility>

#include "common/base/clock.h"

namespace buildml {

void PeriodicTask::Start(absl::Duration delay, Work work) {
  thread_ = std::thread([this, delay, work = std::move(work)]() mutable {
    while (WaitForRun(delay)) delay = work();
  });
}

void PeriodicTask::Request() {
  const absl::MutexLock lock(&mutex_);
  requested_ = true;
  changed_.Signal();
}

void PeriodicTask::Stop() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
    changed_.Signal();
  }
  if (thread_.joinable()) thread_.join();
}

bool PeriodicTask::stopping() const {
  const absl::MutexLock lock(&mutex_);
  return stopping_;
}

bool PeriodicTask::WaitForRun(absl::Duration delay) {
  const absl::Time due = SteadyNow() + delay;
  const absl::MutexLock lock(&mutex_);
  while (!stopping_ && !std::exchange(requested_, false) && SteadyNow() < due) {
    changed_.WaitWithTimeout(&mutex_, due - SteadyNow());
  }
  return !stopping_;
}

}  // namespace buildml
