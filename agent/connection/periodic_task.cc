#include "agent/connection/periodic_task.h"

#include <algorithm>
#include <utility>

namespace buildml::agent {

Chore::Chore(absl::Duration interval, std::function<void()> work)
    // A wait of centuries would overflow the standard library's clock.
    : interval_(std::min(interval, absl::Hours(24 * 365))), work_(std::move(work)), thread_([this] {
        while (WaitForTurn()) work_();
      }) {}

Chore::~Chore() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
    changed_.notify_one();
  }
  thread_.join();
}

void Chore::Request() {
  const std::lock_guard lock(mutex_);
  requested_ = true;
  changed_.notify_one();
}

bool Chore::WaitForTurn() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, absl::ToChronoMilliseconds(interval_),
                    [this] { return requested_ || ending_; });
  requested_ = false;
  return !ending_;
}

}  // namespace buildml::agent
