// Who borrows beyond a quota's share, once the preemptions under way have taken effect.

#ifndef SERVER_SCHEDULER_BORROWING_H_
#define SERVER_SCHEDULER_BORROWING_H_

#include <map>

#include "server/scheduler/execution.h"

namespace buildml::server {

// Accounts are charged only as attempts start and end. Judged by those alone, every job of an owner
// would seem to fit its share, and every attempt of a borrower would seem to be the one too many.
class Borrowing {
 public:
  // Counts an execution as started if `sign` is 1, and as stopped if it is -1.
  void Expect(const Execution& execution, int sign);

  // Whether starting the execution would pass no share and no cap.
  bool FitsShares(const Execution& queued) const;
  // Whether the running execution is beyond the share of an owner that `urgent` does not have too.
  bool IsBorrowedFrom(const Execution& urgent, const Execution& running) const;

 private:
  int64_t ExpectedUse(const QuotaAccount& account, size_t resource) const;

  std::map<const QuotaAccount*, Compute> changes_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_BORROWING_H_
