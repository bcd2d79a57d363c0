// Bounds the work and the memory that large orders take on their way to agents.

#ifndef SERVER_SCHEDULER_ORDER_PACER_H_
#define SERVER_SCHEDULER_ORDER_PACER_H_

#include <map>

#include "absl/functional/function_ref.h"
#include "server/scheduler/execution.h"

namespace buildml::server {

// A plan that is not an outline has no recorded size, and counts as small.
class OrderPacer {
 public:
  // A round of placement ends once its orders come to this, since the loop has to assemble them.
  static constexpr Bytes kMostInRound = MiB(1);
  // A larger order waits while as much as kMostUnanswered of such orders has yet to be answered.
  static constexpr Bytes kLargestSmallOrder = KiB(64);
  static constexpr Bytes kMostUnanswered = MiB(32);

  // `is_unanswered` says whether an execution's order may still be on its way.
  void BeginRound(absl::FunctionRef<bool(ExecutionId)> is_unanswered) {
    in_round_ = unanswered_ = Bytes();
    std::erase_if(large_, [&](const auto& entry) { return !is_unanswered(entry.first); });
    for (const auto& [id, size] : large_) unanswered_ += size;
  }
  bool MustWait(const Execution& execution) const {
    return unanswered_ >= kMostUnanswered && SizeOf(execution) > kLargestSmallOrder;
  }
  void OnStarted(const Execution& execution) {
    const Bytes size = SizeOf(execution);
    in_round_ += size;
    if (size <= kLargestSmallOrder) return;
    large_[execution.id()] = size;
    unanswered_ += size;
  }
  bool IsRoundFull() const { return in_round_ >= kMostInRound; }

 private:
  static Bytes SizeOf(const Execution& execution) { return Bytes(execution.plan->spec_bytes()); }

  std::map<ExecutionId, Bytes> large_;
  Bytes in_round_;
  Bytes unanswered_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_ORDER_PACER_H_
