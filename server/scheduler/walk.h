// One pass through the queue, in order.

#ifndef SERVER_SCHEDULER_WALK_H_
#define SERVER_SCHEDULER_WALK_H_

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/scheduler/queue.h"

namespace buildml::server {

// Iterates over the executions that have a host in service, by priority, then fair share, then
// rank. Those that would borrow beyond a quota come after all others, and those that a cap holds
// back are left out.
//
// Of a HostGroup with many TenantQueues a Walk gives only a sample: the first few, which may hold
// hosts, and the first that some host has room for. It samples again as those are placed or passed
// over. So its cost depends on what it places, and not on what waits.
//
// The fleet must not have changed since Queue::Sync. Between calls to Next, the execution last
// returned may be removed from the queue, and `usage` may change.
class Queue::Walk {
 public:
  // How many of a large group's first TenantQueues are given whether or not they have room.
  static constexpr size_t kFront = 8;

  Walk(Queue& queue, const Usage& usage, absl::Time now, size_t front = kFront);
  // Null at the end.
  Execution* Next();
  // The NeedQueue of the execution last returned.
  NeedQueue& need_queue() const { return *last_queue_->need_queue; }
  // Whether that execution would borrow beyond a quota.
  bool borrows() const { return allowed_ == Standing::kBorrows; }
  // Leaves out the rest of that NeedQueue.
  void SkipNeedQueue();
  // How a quota holds a queued execution back, given what the Walk has met. Empty if none does.
  std::string WhyHeld(const Execution& execution) const;

 private:
  struct Cursor {
    std::set<Execution*, InRankOrder>::const_iterator next;
    // Its executions are yet to be returned, and it is in `order_` unless it is `last_queue_`.
    bool is_open = false;
  };
  // The search of one HostGroup.
  struct Search {
    bool is_whole = false;
    int passed_over = 0;
    // The sizes of the NeedQueues that were skipped. Nothing as large is sampled any more.
    std::vector<JobSize> skipped;
  };
  // The first execution of an owner that had to wait for a resource because of its quota. The
  // owner's later ones wait behind it, or a stream of small jobs could keep a large one out.
  struct Blocker {
    Standing standing = Standing::kWithinShare;
    const Execution* execution = nullptr;
  };

  Standing StandingOf(const JobSize& size) const;
  bool NoteBlocker(const Execution& execution);
  void SampleAll();
  void Sample(HostGroup& group);
  void Open(TenantQueue& tenant_queue);
  void Close(TenantQueue& tenant_queue);
  void CatchUp();
  bool StartBorrowing();

  Queue& queue_;
  const absl::Time now_;
  const size_t front_;
  // The worst standing of the executions that are being returned.
  Standing allowed_ = Standing::kWithinShare;
  Ranking order_;
  absl::flat_hash_map<const TenantQueue*, Cursor> cursors_;
  absl::flat_hash_map<const NeedQueue*, std::vector<TenantQueue*>> opened_;
  std::set<const NeedQueue*> skipped_;
  absl::flat_hash_map<const HostGroup*, Search> searches_;
  // By account and resource.
  absl::flat_hash_map<std::pair<const QuotaAccount*, size_t>, Blocker> blockers_;
  // The TenantQueues that go on once borrowing is allowed.
  std::vector<TenantQueue*> deferred_;
  // The execution last returned, until CatchUp, and its TenantQueue.
  const Execution* last_ = nullptr;
  TenantQueue* last_queue_ = nullptr;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_WALK_H_
