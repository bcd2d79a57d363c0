// Choosing a host for each waiting execution in turn.

#ifndef SERVER_SCHEDULER_PLACEMENT_H_
#define SERVER_SCHEDULER_PLACEMENT_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/scheduler/forecast.h"
#include "server/scheduler/queue.h"

namespace buildml::server {

struct Placement {
  Agent* agent = nullptr;
  v1::Grant grant;
  Forecast forecast;
  // Why this host was chosen, in words for the user.
  std::string reason;
  // Helpers have some of the allocation, so the job cannot start until they are gone.
  bool displaces_helpers = false;
  // The node does not exist yet, or Kubernetes finds no room on it, so the Pod will be pending.
  bool will_wait = false;
  // The node's group has as many Pods starting as it may, so the job cannot start just yet.
  bool is_paced = false;
};

// One pass over the queue. An execution that must wait reserves a host against those that come
// later in the pass, so nothing about waiting is kept from one pass to the next.
class Placer {
 public:
  struct Decision {
    // Set if the execution starts now.
    std::optional<Placement> placement;
    // With no placement: whether the rest of the execution's NeedQueue need not be tried.
    bool need_queue_is_stuck = false;
    // Set if the execution is to start on this host once helpers have gone. Those that do not fit
    // in `room_for_helpers` must be stopped.
    Agent* host_to_clear = nullptr;
    FreeResources room_for_helpers;
  };

  Placer(const SchedulerSettings& settings, const Fleet& fleet, absl::Time now)
      : settings_(settings), fleet_(fleet), now_(now) {}

  // Whether some host of the NeedQueue has enough free for its requirements alone, before any job's
  // sizing. If not, none of its executions can start.
  static bool HasRoomFor(const NeedQueue& need_queue);

  // Decides whether and where the execution starts now. The caller must start a returned placement
  // before it asks about the next execution.
  Decision Decide(const Execution& execution, const NeedQueue& need_queue);
  // Reserves for a queued execution the room that attempts on `agent` are being stopped to make.
  // Decide then leaves the execution to DecideClaimant. Call this before any Decide.
  void HoldClaim(const Execution& execution, const Agent& agent);
  // As Decide, for an execution whose claim is held. It may start on any host.
  Decision DecideClaimant(const Execution& execution);
  // Whether a claim is held on the host.
  bool IsBeingCleared(const Agent& agent) const;
  // Whether a host has room for the execution beside the reservations so far.
  bool FitsNow(const Execution& execution, const NeedQueue& need_queue) {
    return BestNow(execution, need_queue).has_value();
  }
  // When a host should have room for the execution, if nothing else takes it. Now if that is
  // unknown.
  absl::Time SoonestStart(const Execution& execution, const NeedQueue& need_queue) const;
  // Reserves hosts for the executions passed over so far. Decide puts that off until it matters to
  // one that could start, so call this before asking why one did not.
  void ReserveHosts();
  // The earliest time at which an execution in this pass gives up waiting for a better host.
  absl::Time next_wake() const { return next_wake_; }

  // Why `agent`, which fits and is in service, does not get the execution in this pass.
  std::string WhyNot(const Execution& execution, const NeedQueue& need_queue,
                     const Agent& agent) const;
  // The same for the group of the node `sample`.
  std::string WhyNotInGroup(const Execution& execution, const NeedQueue& need_queue,
                            const Agent& sample) const;
  // Whether a node's cluster takes the execution's Pod now, if the node has room for it.
  bool ClusterAdmits(const Execution& execution, const Agent& node) const;
  // When the host reserved for the execution should have room. Nothing if it has no reservation.
  std::optional<absl::Time> ReservedStart(const Execution& execution) const;
  // Whether the execution may go to `agent`, of one of the NeedQueue's cohorts, once it has room.
  bool MayUse(const Execution& execution, const NeedQueue& need_queue, const Agent& agent) const;
  // The execution's allocation out of `available` on `agent`, or nothing if it does not fit. On a
  // host with accelerators, a job without devices is limited by Agent::CpuJobAllowance.
  std::optional<v1::Grant> Grant(const Execution& execution, const NeedQueue& need_queue,
                                 const Agent& agent, FreeResources available) const;

 private:
  struct Reservation {
    const Execution* execution;
    Timeline::Slot slot;
    bool for_warmth = false;
    bool awaits_helpers = false;
    bool is_claim = false;
  };
  struct Wait {
    const Agent* agent;
    Timeline::Slot slot;
    absl::Time give_up = absl::InfiniteFuture();
  };
  // A reservation of a cluster's quota.
  struct QuotaHold {
    const Execution* execution;
    Cluster::QuotaSlot slot;
  };

  bool IsCpuJobOnGpuHost(const Execution& execution, const Agent& agent) const;
  bool Binds(const Reservation& reservation, const Execution& execution) const;
  const Reservation* ReservationAgainst(const Execution& execution, const Agent& agent) const;
  // The host that the execution has reserved, and the reservation. Both are null if it has none.
  std::pair<const Agent*, const Reservation*> ReservationOf(const Execution& execution) const;
  bool EndsBefore(const Forecast& forecast, const Reservation& reservation) const;
  std::optional<Placement> TryNow(const Execution& execution, const NeedQueue& need_queue,
                                  Agent& agent) const;
  FreeIndex::Amounts LeastFree(const Execution& execution, const NeedQueue& need_queue,
                               const Cohort& cohort) const;
  std::vector<Agent*> SomeWarmAgents(const Execution& execution, const NeedQueue& need_queue) const;
  bool MayAwait(const Execution& execution, const NeedQueue& need_queue, const Agent& agent) const;
  std::vector<const Agent*> HostsToAwait(const Execution& execution, const NeedQueue& need_queue,
                                         bool allow_cpu_job_on_gpu_host) const;
  std::optional<Placement> BestNow(const Execution& execution, const NeedQueue& need_queue);
  std::optional<Wait> WarmerSoon(const Execution& execution, const NeedQueue& need_queue,
                                 const Placement& instead_of) const;
  std::optional<Wait> Soonest(const Execution& execution, const NeedQueue& need_queue) const;
  void CompleteReason(const Execution& execution, Placement& placement) const;
  void Charge(const Execution& execution, Placement& placement);
  Decision AwaitHelpers(const Execution& execution, const Placement& placement);
  Decision Take(const Execution& execution, Placement placement);

  // In placement_clusters.cc.
  void LimitByQuota(const Execution& execution, const Agent& node, const Forecast& forecast,
                    FreeResources& available) const;
  bool MayGrow(const Execution& execution, const NeedQueue& need_queue,
               const Agent& future_node) const;
  // Whether a cohort of nodes is worth searching. Gives `consider` the few that are in any case.
  bool SearchNodes(const Execution& execution, const NeedQueue& need_queue, const Cohort& cohort,
                   absl::FunctionRef<void(Agent&)> consider);
  bool JudgePod(const Execution& execution, Placement& placement) const;
  void HoldQuota(const Execution& execution, const Agent& node, const v1::Grant& grant);
  void ChargePod(const Execution& execution, Placement& placement);

  const SchedulerSettings& settings_;
  const Fleet& fleet_;
  absl::Time now_;
  absl::Time next_wake_ = absl::InfiniteFuture();
  std::map<const Agent*, std::vector<Reservation>> reservations_;
  std::map<const Cluster*, QuotaHold> quota_holds_;
  // The host of each claim that is held.
  std::map<const Execution*, const Agent*> claims_;
  // `reserving_` has the NeedQueues that have reserved a host for lack of room. The two maps count
  // each NeedQueue's executions that wait for room and for a warm host.
  std::set<const NeedQueue*> reserving_;
  std::map<const NeedQueue*, int> passed_over_;
  std::map<const NeedQueue*, int> waiting_for_warmth_;
  // On each host where executions wait for helpers to go, the resources that those leave.
  std::map<const Agent*, FreeResources> unclaimed_;
  // The executions that ReserveHosts has yet to reserve a host for, in order.
  std::vector<std::pair<const Execution*, const NeedQueue*>> unreserved_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_PLACEMENT_H_
