// Time for deadlines and durations.

#ifndef COMMON_BASE_CLOCK_H_
#define COMMON_BASE_CLOCK_H_

#include <ctime>

#include "absl/time/time.h"

namespace buildml {

// The monotonic clock, which nobody can set. It counts from boot, so it is not a date, but all
// processes agree on it until the next boot.
inline absl::Time SteadyNow() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return absl::TimeFromTimespec(now);
}

}  // namespace buildml

#endif  // COMMON_BASE_CLOCK_H_
