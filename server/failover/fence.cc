#include "server/failover/fence.h"

#include <csignal>
#include <cstdlib>

#include "common/base/status.h"

namespace buildml::server::failover {

absl::Time BootNow() {
  timespec now = {};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return absl::TimeFromTimespec(now);
}

absl::StatusOr<std::unique_ptr<Fence>> Fence::Create() {
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer = {};
  if (timer_create(CLOCK_BOOTTIME, &event, &timer) != 0) {
    return ErrnoError("cannot make the timer that fences this server");
  }
  return std::make_unique<Fence>(timer);
}

void Fence::Set(absl::Time deadline) {
  const itimerspec once = {.it_value = absl::ToTimespec(deadline)};
  BUILDML_CHECK(timer_settime(timer_, TIMER_ABSTIME, &once, nullptr) == 0);
}

void Fence::EndProcessNow() {
  raise(SIGKILL);
  std::_Exit(1);
}

}  // namespace buildml::server::failover
