// The rule by which a job's compilers take turns at its CPUs and memory.

#ifndef LAUNCHER_PARSE_SEATS_H_
#define LAUNCHER_PARSE_SEATS_H_

#include <cstdint>
#include <span>

namespace buildml::launcher {

// One compiler that runs or is about to. Launchers share a table of these in a file.
struct Seat {
  enum class State : int64_t { kFree, kWaiting, kRunning };

  State state = State::kFree;
  // Rises with the time at which the seat was taken.
  int64_t ticket = 0;
  // The memory that it is expected to need.
  int64_t bytes = 0;
};

// Whether `mine`, a waiting seat among `seats`, may start. It may pass older seats that do not fit
// yet, but only in memory that the oldest will not need, so that no large unit waits for ever.
bool MayStart(std::span<const Seat> seats, const Seat& mine, int slots, int64_t budget_bytes);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_SEATS_H_
