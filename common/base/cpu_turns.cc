#include "common/base/cpu_turns.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "common/base/clock.h"

namespace buildml {
namespace {

// How long a turn is kept for its holder to ask again, and so to keep its place.
constexpr absl::Duration kTurnGrace = absl::Milliseconds(2);
constexpr absl::Duration kTurnPollInterval = absl::Milliseconds(100);

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0
             ? CPU_COUNT(&cores)
             : static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

CpuTurns& CpuTurns::OfProcess() {
  static auto* const kTurns = new CpuTurns(std::max(1, UsableCores() / 2));
  return *kTurns;
}

std::optional<absl::Time> CpuTurns::Take(const std::string& owner, int64_t age,
                                         const std::function<bool()>& cancelled) {
  const std::thread::id self = std::this_thread::get_id();
  const absl::MutexLock lock(&mutex_);
  if (const auto held = std::ranges::find(turns_, self, &Turn::holder); held != turns_.end()) {
    if (held->end > SteadyNow()) {
      held->free = held->end + kTurnGrace;
      return held->end;
    }
    *held = Turn();
  }
  const int64_t place = PlaceOf(owner);
  const auto waiter = waiters_.emplace(waiters_.end());
  waiter->owner = owner;
  waiter->place = place;
  waiter->age = age;

  std::optional<absl::Time> end;
  for (bool gives_up = false; !gives_up;) {
    const absl::Time now = SteadyNow();
    Turn& next = *std::ranges::min_element(turns_, {}, &Turn::free);
    Waiter& first = First();
    if (next.free <= now && &first == &*waiter) {
      end = now + length_;
      next = {self, *end, *end + kTurnGrace};
      SendToBack(owner);
      break;
    }
    if (next.free <= now) first.wake.Signal();
    const absl::Duration wait = &first == &*waiter ? next.free - now : kTurnPollInterval;
    waiter->wake.WaitWithTimeout(&mutex_, std::min(wait, kTurnPollInterval));
    mutex_.Unlock();
    gives_up = cancelled();
    mutex_.Lock();
  }
  waiters_.erase(waiter);
  if (!waiters_.empty()) First().wake.Signal();
  return end;
}

void CpuTurns::Leave() {
  const absl::MutexLock lock(&mutex_);
  const auto held = std::ranges::find(turns_, std::this_thread::get_id(), &Turn::holder);
  if (held != turns_.end()) held->free = std::min(held->free, SteadyNow() + kTurnGrace);
}

size_t CpuTurns::waiting() const {
  const absl::MutexLock lock(&mutex_);
  return waiters_.size();
}

CpuTurns::Waiter& CpuTurns::First() {
  return *std::ranges::min_element(
      waiters_, {}, [](const Waiter& waiter) { return std::pair(waiter.place, waiter.age); });
}

int64_t CpuTurns::PlaceOf(const std::string& owner) {
  const auto other = std::ranges::find(waiters_, owner, &Waiter::owner);
  return other == waiters_.end() ? ++last_place_ : other->place;
}

void CpuTurns::SendToBack(const std::string& owner) {
  ++last_place_;
  for (Waiter& waiter : waiters_) {
    if (waiter.owner == owner) waiter.place = last_place_;
  }
}

}  // namespace buildml
