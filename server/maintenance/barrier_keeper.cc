#include "server/maintenance/barrier_keeper.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/units.h"

namespace buildml::server {
namespace {

// The least time between the starts of two rounds. Each makes an object, which costs money and
// which a takeover may have to read.
constexpr absl::Duration kRoundSpacing = absl::Milliseconds(50);
constexpr absl::Duration kFailedRoundSpacing = absl::Milliseconds(250);
constexpr int kStallChecksPerPatience = 20;

}  // namespace

BarrierKeeper::BarrierKeeper(Barrier& barrier, Copy copy, absl::Duration patience)
    : barrier_(barrier), copy_(std::move(copy)), patience_(patience) {
  barrier_.Enable([this] { rounds_.Request(); });
  rounds_.Start(absl::ZeroDuration(), [this] { return RunRound(); });
  watchdog_.Start(absl::ZeroDuration(), [this] { return RefuseIfStalled(); });
}

BarrierKeeper::~BarrierKeeper() { barrier_.Close(); }

BarrierKeeper::Stats BarrierKeeper::stats() const {
  const int64_t waiting = barrier_.waiting();
  const absl::MutexLock lock(&mutex_);
  Stats stats = stats_;
  stats.waiting = waiting;
  if (behind_since_) stats.behind = SteadyNow() - *behind_since_;
  return stats;
}

absl::Duration BarrierKeeper::RunRound() {
  barrier_.Pass();
  std::optional<int64_t> mark = barrier_.NextRound();
  if (!mark) mark = failed_mark_;
  if (!mark) return absl::InfiniteDuration();
  const absl::Time start = SteadyNow();
  if (start < next_round_) return next_round_ - start;
  if (const absl::MutexLock lock(&mutex_); !behind_since_) behind_since_ = start;

  const absl::Status status = copy_([this] { return rounds_.stopping(); });
  failures_.Note(status);
  failed_mark_ = status.ok() ? std::nullopt : mark;
  next_round_ = start + (status.ok() ? kRoundSpacing : kFailedRoundSpacing);
  {
    const absl::MutexLock lock(&mutex_);
    ++(status.ok() ? stats_.rounds : stats_.failed_rounds);
    stats_.busy += SteadyNow() - start;
    if (status.ok()) behind_since_.reset();
  }
  if (status.ok()) barrier_.Pass(*mark);
  return absl::ZeroDuration();
}

absl::Duration BarrierKeeper::RefuseIfStalled() {
  if (stats().behind >= patience_) {
    barrier_.Refuse(absl::UnavailableError(absl::StrCat(
        "the server has been unable to copy its database to the bucket for over ",
        HumanDuration(patience_), ", so a change that was asked for may or may not last")));
  }
  return patience_ / kStallChecksPerPatience;
}

}  // namespace buildml::server
