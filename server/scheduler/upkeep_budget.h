// Spreads a long piece of the scheduler's upkeep over many turns of the loop.

#ifndef SERVER_SCHEDULER_UPKEEP_BUDGET_H_
#define SERVER_SCHEDULER_UPKEEP_BUDGET_H_

#include <cstdint>

#include "absl/time/time.h"

namespace buildml::server {

// Allows about a millisecond of work, and then none for twenty. Work is counted and not timed,
// since the scheduler has no clock.
class UpkeepBudget {
 public:
  // What things cost, in about a microsecond each.
  static constexpr int64_t kJudgeHost = 1;
  static constexpr int64_t kMatchNeed = 8;
  static constexpr int64_t kRewriteJob = 10;

  // Upkeep of this many things at most is done at once, and needs no UpkeepBudget.
  static constexpr size_t kFew = 128;

  // Whether more work may be done now.
  bool Allows(absl::Time now) const { return now >= resume_; }
  // When it may.
  absl::Time resume() const { return resume_; }
  void Spend(int64_t cost, absl::Time now) {
    spent_ += cost;
    if (spent_ < kSlice) return;
    resume_ = now + spent_ * kPausePerCost;
    spent_ = 0;
  }

 private:
  static constexpr int64_t kSlice = 1000;
  static constexpr absl::Duration kPausePerCost = absl::Microseconds(20);

  int64_t spent_ = 0;
  absl::Time resume_ = absl::InfinitePast();
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_UPKEEP_BUDGET_H_
