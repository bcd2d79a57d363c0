// The executions that wait for a host. No operation here looks at all of them, nor at all of their
// needs or owners. Queue::Walk, in walk.h, gives them in order.

#ifndef SERVER_SCHEDULER_QUEUE_H_
#define SERVER_SCHEDULER_QUEUE_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/scheduler/host_groups.h"

namespace buildml::server {

v1::Outcome PastQueueDeadline(const std::string& problem, const SchedulerSettings& settings);

class Queue {
 public:
  class Walk;

  // The arguments must outlive this object.
  Queue(const SchedulerSettings& settings, const Fleet& fleet, const Usage& usage,
        const Quotas& quotas)
      : settings_(settings),
        fleet_(fleet),
        usage_(usage),
        quotas_(quotas),
        groups_(settings, fleet, usage) {}

  int size() const { return size_; }
  const Usage& usage() const { return usage_; }
  // By signature.
  std::map<std::string, NeedQueue>& need_queues() { return need_queues_; }
  const std::map<std::string, NeedQueue>& need_queues() const { return need_queues_; }
  // Whether a host may have room for some execution. The fleet must not have changed since Sync.
  bool HasRoom() const;
  // The cohorts that serve a need or, if its NeedQueue is out of date, those of its HostGroup.
  const std::vector<const Cohort*>& CohortsOf(const NeedQueue& need_queue) const;
  // When an execution that has waited since `queued` fails, if it stays without a host.
  absl::Time DeadlineOf(const NeedQueue& need_queue, absl::Time queued) const;

  NeedQueue& Add(Execution& execution, const HostRequirements& need, absl::Time now);
  void Remove(Execution& execution);
  // Removes an execution that has been placed, and restarts its TenantQueue's wait.
  void Serve(Execution& execution, absl::Time now);
  // Must follow each change to the usage of a scope.
  void Rerank(const std::string& repository, const std::string& scope);

  // Drops empty TenantQueues and NeedQueues, and brings the groups and the order up to date with
  // the fleet and the time. No Walk may be under way.
  void Sync(absl::Time now);
  // Brings a NeedQueue up to date with the fleet.
  void Refresh(NeedQueue& need_queue, absl::Time now);
  // Whether some NeedQueue may be out of date.
  bool IsStale() const { return sweep_.has_value() || swept_version_ != fleet_.version(); }
  // Refreshes one more NeedQueue, in turn. Call it only while IsStale.
  void RefreshNext(absl::Time now);

  // Files a NeedQueue under the earlier of its `next_deadline` and `problem_update_time`.
  void Schedule(NeedQueue& need_queue);
  // The NeedQueue that is due first, or null if none ever is.
  NeedQueue* FirstDue() const;

 private:
  void Tidy();

  const SchedulerSettings& settings_;
  const Fleet& fleet_;
  const Usage& usage_;
  const Quotas& quotas_;
  std::map<std::string, NeedQueue> need_queues_;
  HostGroups groups_;
  int size_ = 0;
  // The TenantQueues that have become empty since Tidy, by their NeedQueues' serials.
  std::set<std::pair<int64_t, NeedQueue::Tenant>> emptied_;
  // The serials of NeedQueues, by `due`.
  std::set<std::pair<absl::Time, int64_t>> due_;
  // The capacity with which every share in the groups' rankings was last worked out.
  Capacity ranked_capacity_;
  // While RefreshNext goes through the NeedQueues: the serial of the last. It began at this
  // version.
  std::optional<int64_t> sweep_;
  int64_t swept_version_ = -1;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_QUEUE_H_
