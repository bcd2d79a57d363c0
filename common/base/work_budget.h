// A bound on the CPU time of a computation whose input comes from a user.
//
//   WorkBudget budget({.limit = absl::Seconds(10), .task = "planning", .advice = "plan less"});
//   absl::Status status = budget.Run(cancelled, [&] { return Plan(); });
//
// The kernel measures the time, so all that the work does is counted, and waiting is not. Code that
// the work may call many times calls WorkBudget::Checkpoint, which ends the work by throwing an
// exception that Run catches. Predicates and helpers need no way to fail then, and no answer that
// was cut short can be taken for a whole one. So whatever is held across such code must be
// released by a destructor.

#ifndef COMMON_BASE_WORK_BUDGET_H_
#define COMMON_BASE_WORK_BUDGET_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace buildml {

class CpuTurns;

// The CPU time that the calling thread has used.
absl::Duration ThreadCpuTime();

// Thread-safe. The static functions act on the budget that the calling thread runs under, and do
// nothing if there is none.
class WorkBudget : public std::enable_shared_from_this<WorkBudget> {
 public:
  using Cancelled = std::function<bool()>;

  struct Terms {
    absl::Duration limit;
    // The refusal's words for the work, and for what to do about it.
    std::string task;
    std::string advice;
    // If set, work that has used more than `light` goes on only in the turns of `owner`, and lets
    // any other thread go first.
    CpuTurns* turns = nullptr;
    std::string owner;
    absl::Duration light = absl::Milliseconds(25);
  };

  // Allow raises a limit to this many times its first value at most.
  static constexpr int kMostGrowth = 10;

  explicit WorkBudget(Terms terms);

  // Returns what `work` does, which is a Status or a StatusOr. Past the limit, this call and every
  // later one end with kInvalidArgument, which says where the time went. kCancelled once
  // `cancelled` is true.
  template <typename Work>
  std::invoke_result_t<Work> Run(const Cancelled& cancelled, Work work) {
    std::optional<std::invoke_result_t<Work>> result;
    absl::Status stopped = RunMetered(cancelled, [&] { result.emplace(work()); });
    if (!stopped.ok()) return stopped;
    return *std::move(result);
  }

  absl::Duration spent() const;

  // Null unless the budget is owned by a shared_ptr.
  static std::shared_ptr<WorkBudget> Current();
  // Ends the work if it is over its limit or cancelled, and may wait for a turn. Most calls only
  // read the steady clock.
  static void Checkpoint();
  // Counts CPU time that another thread or process has used for the work.
  static void Charge(absl::Duration time);
  // Raises the limit, for a piece of work that is sure to be needed.
  static void Allow(absl::Duration time);

 private:
  friend class WorkLabel;
  friend class LargeWork;
  class Meter;

  absl::Status RunMetered(const Cancelled& cancelled, absl::FunctionRef<void()> work);
  void Add(const std::string& place, absl::Duration time);
  // The refusal, once the limit has been passed.
  absl::Status Check();

  const Terms terms_;
  const int64_t age_;
  mutable absl::Mutex mutex_;
  absl::Duration limit_ ABSL_GUARDED_BY(mutex_);
  absl::Duration spent_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, absl::Duration> spent_by_place_ ABSL_GUARDED_BY(mutex_);
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
};

// Says what the calling thread's time goes on while it lives, for a refusal's message. Making one
// is a checkpoint.
class WorkLabel {
 public:
  // An empty text keeps that of the enclosing label. The texts must outlive the label.
  struct Place {
    absl::string_view file;
    // In `file`; zero if not known.
    int line = 0;
    int column = 0;
    absl::string_view job;
    absl::string_view activity;
  };

  explicit WorkLabel(const Place& place);
  WorkLabel(const WorkLabel&) = delete;
  WorkLabel& operator=(const WorkLabel&) = delete;
  ~WorkLabel();

 private:
  WorkBudget::Meter* const meter_;
  Place outer_;
};

// The right to build something that takes much memory. Among the threads that take turns, one has
// it at a time, and may have it several times over. Making one waits for it, and is a checkpoint.
class LargeWork {
 public:
  LargeWork();
  LargeWork(const LargeWork&) = delete;
  LargeWork& operator=(const LargeWork&) = delete;
  ~LargeWork();

 private:
  bool holds_ = false;
};

}  // namespace buildml

#endif  // COMMON_BASE_WORK_BUDGET_H_
