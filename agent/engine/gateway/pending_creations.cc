#include "agent/engine/gateway/pending_creations.h"

#include "common/base/clock.h"

namespace buildml::agent {

bool PendingCreations::Begin() {
  const absl::MutexLock lock(&mutex_);
  if (closed_) return false;
  ++count_;
  return true;
}

void PendingCreations::End() {
  const absl::MutexLock lock(&mutex_);
  --count_;
  ended_.SignalAll();
}

void PendingCreations::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
}

bool PendingCreations::WaitForNone(absl::Duration timeout) {
  const absl::Time deadline = SteadyNow() + timeout;
  const absl::MutexLock lock(&mutex_);
  while (count_ > 0 && SteadyNow() < deadline)
    ended_.WaitWithTimeout(&mutex_, deadline - SteadyNow());
  return count_ == 0;
}

}  // namespace buildml::agent
