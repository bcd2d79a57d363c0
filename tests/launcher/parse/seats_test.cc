#include "launcher/parse/seats.h"

#include <algorithm>
#include <random>
#include <vector>

#include "tests/support/testing.h"

namespace buildml::launcher {
namespace {

using enum Seat::State;

TEST_CASE("a small unit passes a large one only in memory that the large one will not need") {
  std::vector<Seat> seats = {{kRunning, 1, 60}, {kWaiting, 2, 70}, {kWaiting, 3, 30}};
  CHECK_FALSE(MayStart(seats, seats[1], 4, 100));
  CHECK(MayStart(seats, seats[2], 4, 100));
  CHECK_FALSE(MayStart(seats, seats[2], 1, 100));
  seats[2].bytes = 35;
  CHECK_FALSE(MayStart(seats, seats[2], 4, 100));
}

TEST_CASE("under any load the limits hold, and every unit starts in the end") {
  constexpr int kSlots = 3;
  constexpr int64_t kBudget = 100;
  std::mt19937 random(GENERATE(range(0U, 20U)));
  std::vector<Seat> seats(12);
  std::vector<int> since(seats.size());
  int64_t tickets = 0;
  int longest_wait = 0;
  for (int step = 0; step < 20000; ++step) {
    const size_t i = random() % seats.size();
    Seat& seat = seats[i];
    if (seat.state == kFree) {
      seat = {kWaiting, ++tickets, random() % 10 == 0 ? kBudget : 10};
      since[i] = step;
    } else if (seat.state == kRunning) {
      if (random() % 4 == 0) seat = {};
    } else if (MayStart(seats, seat, kSlots, kBudget)) {
      seat.state = kRunning;
      int64_t used = 0;
      for (const Seat& one : seats) used += one.state == kRunning ? one.bytes : 0;
      REQUIRE(used <= kBudget);
      REQUIRE(std::ranges::count(seats, kRunning, &Seat::state) <= kSlots);
    } else {
      longest_wait = std::max(longest_wait, step - since[i]);
    }
  }
  CHECK(tickets > 300);
  CHECK(longest_wait < 2000);
}

}  // namespace
}  // namespace buildml::launcher
