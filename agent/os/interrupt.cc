#include "agent/os/interrupt.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

Interrupt::Interrupt() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) { BUILDML_CHECK(fd_.valid()); }

void Interrupt::Raise() {
  if (!raised_.exchange(true)) eventfd_write(fd_.get(), 1);
}

absl::Status Interrupt::Check() const {
  return raised() ? absl::CancelledError("cancelled") : absl::OkStatus();
}

bool Interrupt::Sleep(absl::Duration time) const {
  const absl::Time deadline = SteadyNow() + time;
  while (!raised() && SteadyNow() < deadline) {
    pollfd watched = {fd(), POLLIN, 0};
    poll(&watched, 1, PollTimeout(deadline - SteadyNow()));
  }
  return !raised();
}

}  // namespace buildml::agent
