#include "common/base/work_budget.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <deque>
#include <exception>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/condition_variable.h"
#include "common/base/cpu_turns.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml {
namespace {

// The thread's CPU clock takes a system call to read, so it is read at most this often.
constexpr absl::Duration kMeterInterval = absl::Milliseconds(1);
constexpr absl::Duration kCancelPollInterval = absl::Milliseconds(20);
// A refusal names each place that took this much of the time, and at least one.
constexpr int64_t kLeastNamedPercent = 15;

class WorkStopped : public std::exception {};

int64_t NextBudgetAge() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

// The place as the start of a message, such as `ci.yml:6:15: job "build": `.
std::string PrefixOf(const WorkLabel::Place& place) {
  std::string text = Shorten(place.file, 200);
  if (place.line > 0) absl::StrAppend(&text, ":", place.line, ":", place.column);
  if (!text.empty()) text += ": ";
  if (!place.job.empty()) absl::StrAppend(&text, "job ", Quote(place.job), ": ");
  if (!place.activity.empty()) absl::StrAppend(&text, place.activity, ": ");
  return text;
}

// The threads that want to do large work, in order. The first one does.
struct LargeWorkLine {
  struct Entry {
    std::thread::id thread;
    std::string owner;
  };

  static LargeWorkLine& Get() {
    static auto* const kLine = new LargeWorkLine();
    return *kLine;
  }

  // Adds the calling thread, unless it is there already. It goes ahead of the threads whose owners
  // have more before them than its own has.
  bool Join(const std::string& owner) {
    const std::thread::id self = std::this_thread::get_id();
    const absl::MutexLock lock(&mutex);
    if (std::ranges::count(entries, self, &Entry::thread) != 0) return false;
    const int64_t own = std::ranges::count(entries, owner, &Entry::owner);
    std::map<std::string, int64_t> before;
    auto place = entries.begin();
    while (place != entries.end() && before[place->owner]++ <= own) ++place;
    entries.insert(place, Entry{self, owner});
    return true;
  }

  bool IsFront() {
    const absl::MutexLock lock(&mutex);
    return !entries.empty() && entries.front().thread == std::this_thread::get_id();
  }

  // Waits a while for the calling thread to be first, and says whether it is.
  bool AwaitFront() {
    const absl::MutexLock lock(&mutex);
    if (entries.front().thread != std::this_thread::get_id()) {
      moved.WaitWithTimeout(&mutex, absl::Milliseconds(100));
    }
    return entries.front().thread == std::this_thread::get_id();
  }

  void Leave() {
    const absl::MutexLock lock(&mutex);
    std::erase_if(entries,
                  [](const Entry& entry) { return entry.thread == std::this_thread::get_id(); });
    moved.SignalAll();
  }

  absl::Mutex mutex;
  ConditionVariable moved;
  std::deque<Entry> entries ABSL_GUARDED_BY(mutex);
};

}  // namespace

absl::Duration ThreadCpuTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

// Measures one call of Run, on its thread.
class WorkBudget::Meter {
 public:
  static Meter*& Current() {
    static thread_local Meter* current = nullptr;
    return current;
  }

  Meter(WorkBudget& budget, const Cancelled& cancelled)
      : budget_(budget), cancelled_(cancelled), outer_(std::exchange(Current(), this)) {
    if (outer_ != nullptr) outer_->Read();
  }
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() {
    Read();
    if (turn_end_ != absl::InfinitePast()) budget_.terms_.turns->Leave();
    if (outer_ != nullptr) outer_->counted_ = counted_;
    Current() = outer_;
  }

  WorkBudget& budget() const { return budget_; }
  WorkLabel::Place& place() { return place_; }
  const absl::Status& stopped() const { return stopped_; }
  bool IsDue() const { return SteadyNow() >= next_reading_; }

  // Charges the time since the last reading to the present place.
  void Read() {
    const absl::Duration before = std::exchange(counted_, ThreadCpuTime());
    budget_.Add(PrefixOf(place_), counted_ - before);
  }

  void ThrowIfCancelled() {
    if (cancelled_()) Stop(absl::CancelledError("cancelled"));
  }

  // Ends the work if it must end, and otherwise waits until it may go on.
  void Judge() {
    if (!stopped_.ok()) throw WorkStopped();
    if (const absl::Status refusal = budget_.Check(); !refusal.ok()) Stop(refusal);
    if (const absl::Time now = SteadyNow(); now >= next_poll_) {
      next_poll_ = now + kCancelPollInterval;
      ThrowIfCancelled();
    }
    const Terms& terms = budget_.terms_;
    if (terms.turns != nullptr && budget_.spent() > terms.light) GiveWay(terms);
    next_reading_ = SteadyNow() + kMeterInterval;
  }

 private:
  [[noreturn]] void Stop(const absl::Status& why) {
    stopped_ = why;
    throw WorkStopped();
  }

  void GiveWay(const Terms& terms) {
    if (SteadyNow() >= turn_end_) {
      // Other owners may be waiting for large work to end, so it goes before its owner's older
      // work.
      const int64_t age = LargeWorkLine::Get().IsFront() ? 0 : budget_.age_;
      const std::optional<absl::Time> end = terms.turns->Take(terms.owner, age, cancelled_);
      if (!end) Stop(absl::CancelledError("cancelled"));
      turn_end_ = *end;
    } else {
      // A nice value would do the same, but a thread without privileges cannot take one back, and
      // this thread goes on to serve others.
      sched_yield();
    }
    // The cost of waiting grows with the load, so it is not counted.
    counted_ = ThreadCpuTime();
  }

  WorkBudget& budget_;
  const Cancelled& cancelled_;
  Meter* const outer_;
  WorkLabel::Place place_;
  absl::Duration counted_ = ThreadCpuTime();
  absl::Time next_reading_ = absl::InfinitePast();
  absl::Time next_poll_ = absl::InfinitePast();
  absl::Time turn_end_ = absl::InfinitePast();
  absl::Status stopped_;
};

WorkBudget::WorkBudget(Terms terms)
    : terms_(std::move(terms)), age_(NextBudgetAge()), limit_(terms_.limit) {}

absl::Status WorkBudget::RunMetered(const Cancelled& cancelled, absl::FunctionRef<void()> work) {
  Meter meter(*this, cancelled);
  try {
    meter.Judge();
    work();
  } catch (const WorkStopped&) {
    return meter.stopped();
  }
  // The work may have caught the exception, among others.
  return meter.stopped();
}

absl::Duration WorkBudget::spent() const {
  const absl::MutexLock lock(&mutex_);
  return spent_;
}

std::shared_ptr<WorkBudget> WorkBudget::Current() {
  const Meter* const meter = Meter::Current();
  return meter == nullptr ? nullptr : meter->budget().weak_from_this().lock();
}

void WorkBudget::Checkpoint() {
  Meter* const meter = Meter::Current();
  if (meter == nullptr || !meter->IsDue()) return;
  meter->Read();
  meter->Judge();
}

void WorkBudget::Charge(absl::Duration time) {
  if (Meter* const meter = Meter::Current()) meter->budget().Add(PrefixOf(meter->place()), time);
}

void WorkBudget::Allow(absl::Duration time) {
  const Meter* const meter = Meter::Current();
  if (meter == nullptr) return;
  WorkBudget& budget = meter->budget();
  const absl::MutexLock lock(&budget.mutex_);
  budget.limit_ = std::min(budget.limit_ + time, budget.terms_.limit * kMostGrowth);
}

void WorkBudget::Add(const std::string& place, absl::Duration time) {
  // A budget lives as long as its run, so it keeps only the places that could matter.
  constexpr size_t kMostPlaces = 64;
  const absl::MutexLock lock(&mutex_);
  spent_ += time;
  if (place.empty()) return;
  if (spent_by_place_.size() == kMostPlaces && !spent_by_place_.contains(place)) {
    spent_by_place_.erase(std::ranges::min_element(spent_by_place_, {},
                                                   [](const auto& entry) { return entry.second; }));
  }
  spent_by_place_[place] += time;
}

absl::Status WorkBudget::Check() {
  const absl::MutexLock lock(&mutex_);
  if (!refusal_.ok() || spent_ <= limit_) return refusal_;
  std::vector<std::pair<int64_t, std::string>> shares;
  shares.reserve(spent_by_place_.size());
  for (const auto& [place, time] : spent_by_place_) {
    shares.emplace_back(time * 100 / spent_, place);
  }
  std::ranges::sort(shares, std::greater<>());
  std::string message =
      absl::StrCat(terms_.task, " took over ", HumanDuration(limit_), " of CPU time");
  if (!shares.empty()) {
    message = absl::StrCat(shares[0].second, message, ", ", shares[0].first, "% of it here");
  }
  absl::StrAppend(&message, "; ", terms_.advice);
  for (size_t i = 1; i < shares.size() && shares[i].first >= kLeastNamedPercent; ++i) {
    absl::StrAppend(&message, "\n", shares[i].second, shares[i].first, "% of it here");
  }
  refusal_ = absl::InvalidArgumentError(message);
  return refusal_;
}

WorkLabel::WorkLabel(const Place& place) : meter_(WorkBudget::Meter::Current()) {
  if (meter_ == nullptr) return;
  WorkBudget::Checkpoint();
  Place& present = meter_->place();
  outer_ = present;
  if (!place.file.empty()) {
    present.file = place.file;
    present.line = place.line;
    present.column = place.column;
  }
  if (!place.job.empty()) present.job = place.job;
  if (!place.activity.empty()) present.activity = place.activity;
}

WorkLabel::~WorkLabel() {
  if (meter_ == nullptr) return;
  if (meter_->IsDue()) meter_->Read();
  meter_->place() = outer_;
}

LargeWork::LargeWork() {
  WorkBudget::Meter* const meter = WorkBudget::Meter::Current();
  if (meter == nullptr || meter->budget().terms_.turns == nullptr) return;
  LargeWorkLine& line = LargeWorkLine::Get();
  if (!line.Join(meter->budget().terms_.owner)) return;
  absl::Cleanup leave = [&line] { line.Leave(); };
  while (!line.AwaitFront()) meter->ThrowIfCancelled();
  std::move(leave).Cancel();
  holds_ = true;
}

LargeWork::~LargeWork() {
  if (holds_) LargeWorkLine::Get().Leave();
}

}  // namespace buildml
