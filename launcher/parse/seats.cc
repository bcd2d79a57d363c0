#include "launcher/parse/seats.h"

namespace buildml::launcher {

bool MayStart(std::span<const Seat> seats, const Seat& mine, int slots, int64_t budget_bytes) {
  int running = 0;
  int64_t used = 0;
  const Seat* oldest = &mine;
  for (const Seat& seat : seats) {
    if (seat.state == Seat::State::kRunning) {
      ++running;
      used += seat.bytes;
    } else if (seat.state == Seat::State::kWaiting && seat.ticket < oldest->ticket) {
      oldest = &seat;
    }
  }
  const auto fits = [&](const Seat& seat) {
    return running == 0 || (running < slots && used + seat.bytes <= budget_bytes);
  };
  if (oldest == &mine) return fits(mine);
  if (!fits(mine) || fits(*oldest)) return false;
  int64_t passing = mine.bytes;
  for (const Seat& seat : seats) {
    if (seat.state == Seat::State::kRunning && seat.ticket > oldest->ticket) passing += seat.bytes;
  }
  return oldest->bytes + passing <= budget_bytes;
}

}  // namespace buildml::launcher
