// Time for deadlines and durations.

#ifndef COMMON_BASE_CLOCK_H_
#define COMMON_BASE_CLOCK_H_

#include <ctime>

#include "absl/time/time.h"

namespace buildml {

// The time on a clock that nobody can set. It is no date: it starts at boot, and is the same for
// every process until the next.
inline absl::Time SteadyNow() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return absl::TimeFromTimespec(now);
}

}  // namespace buildml

#endif  // COMMON_BASE_CLOCK_H_
