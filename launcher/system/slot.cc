#include "launcher/system/slot.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "absl/time/clock.h"
#include "launcher/system/shared_file.h"

namespace buildml::launcher {
namespace {

constexpr absl::Duration kSeatPollInterval = absl::Milliseconds(8);
constexpr int kPollsPerDeathCheck = 64;
// An unknown unit is given an equal share of the budget, but no more than this unless the job's
// other units have needed more.
constexpr Bytes kLargestFirstGuess = GiB(4);

// Leaves some of the job's memory to its build tool and the launchers.
Bytes BudgetOf(const v1::Settings& settings) {
  const Bytes memory(settings.memory_bytes());
  return memory - std::min(Bytes(memory.count() / 20), GiB(1));
}

// Does `command` on the lock of one byte, and returns the type of lock that it leaves in its
// request.
int ByteLock(const Fd& file, int command, int type, size_t index) {
  struct flock lock = {.l_type = static_cast<int16_t>(type),
                       .l_whence = SEEK_SET,
                       .l_start = static_cast<off_t>(index),
                       .l_len = 1};
  fcntl(file.get(), command, &lock);
  return lock.l_type;
}

}  // namespace

Slot::Slot(Path shared, const v1::Settings& settings)
    : shared_(std::move(shared)),
      slots_(std::max(settings.slots(), 1)),
      budget_(BudgetOf(settings)) {}

void Slot::Acquire(Bytes need) {
  if (held()) return;
  need_ = budget_;
  if (!file_.valid()) file_ = OpenSharedFile(shared_ / "seats").value_or(Fd());
  const absl::StatusOr<Fd> line = OpenSharedFile(shared_ / "line");
  if (!file_.valid() || !line.ok()) return;
  {
    // Only the first in line polls for a seat. The others, of which "make -j" may start thousands,
    // sleep in the kernel.
    const FileLock first(*line);
    UpdateUntil([&](Table& table) { return TakeSeat(table, need); });
  }
  if (!held()) return;
  UpdateUntil([this](Table& table) {
    Seat& mine = table.seats[*seat_];
    if (!MayStart(table.seats, mine, slots_, budget_.count())) return false;
    mine.state = Seat::State::kRunning;
    return true;
  });
}

void Slot::Release() {
  if (!held()) return;
  Update([this](Table& table) {
    table.seats[*seat_] = {};
    ByteLock(file_, F_OFD_SETLK, F_UNLCK, *seat_);
    return true;
  });
  seat_.reset();
}

void Slot::Report(Bytes peak) {
  if (!file_.valid()) return;
  Update([peak](Table& table) {
    table.usual_peak_bytes = (table.usual_peak_bytes + peak.count()) / 2;
    return true;
  });
}

bool Slot::TakeSeat(Table& table, Bytes need) {
  const auto free = std::ranges::find(table.seats, Seat::State::kFree, &Seat::state);
  if (free == table.seats.end()) return false;
  const Bytes share = std::min(Bytes(budget_.count() / slots_), kLargestFirstGuess);
  need_ = std::min(budget_, need > Bytes() ? need : std::max(share, Bytes(table.usual_peak_bytes)));
  *free = {Seat::State::kWaiting, ++table.last_ticket, need_.count()};
  seat_ = free - table.seats.begin();
  ByteLock(file_, F_OFD_SETLK, F_WRLCK, *seat_);
  return true;
}

bool Slot::FreeDeadSeats(Table& table) const {
  for (size_t i = 0; i < table.seats.size(); ++i) {
    if (i != seat_ && table.seats[i].state != Seat::State::kFree &&
        ByteLock(file_, F_OFD_GETLK, F_WRLCK, i) == F_UNLCK) {
      table.seats[i] = {};
    }
  }
  return true;
}

bool Slot::Update(absl::FunctionRef<bool(Table&)> change) {
  // There are more seats than slots, so that a small unit can be found to run beside a large one.
  Table table = {.seats = std::vector<Seat>(2 * slots_ + 6)};
  const std::array<iovec, 3> parts = {{{&table.last_ticket, sizeof table.last_ticket},
                                       {&table.usual_peak_bytes, sizeof table.usual_peak_bytes},
                                       {table.seats.data(), table.seats.size() * sizeof(Seat)}}};
  const FileLock lock(file_);
  // A new file reads as a table of free seats. A write that fails only admits too many.
  [[maybe_unused]] ssize_t moved = preadv(file_.get(), parts.data(), parts.size(), 0);
  if (!change(table)) return false;
  moved = pwritev(file_.get(), parts.data(), parts.size(), 0);
  return true;
}

void Slot::UpdateUntil(absl::FunctionRef<bool(Table&)> change) {
  for (int polls = 1; !Update(change); ++polls) {
    absl::SleepFor(kSeatPollInterval);
    if (polls % kPollsPerDeathCheck == 0) {
      Update([this](Table& table) { return FreeDeadSeats(table); });
    }
  }
}

}  // namespace buildml::launcher
