// The life of executions: queued, tried on an agent, retried, ended.

#ifndef SERVER_SCHEDULER_EXECUTIONS_H_
#define SERVER_SCHEDULER_EXECUTIONS_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "server/scheduler/changes.h"
#include "server/scheduler/fleet.h"
#include "server/scheduler/helpers.h"
#include "server/scheduler/order_pacer.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/upkeep_budget.h"
#include "server/scheduler/victims.h"
#include "server/scheduler/walk.h"

namespace buildml::server {

class Executions {
 public:
  // An observer is told when an execution is placed, queued again, waits for a new reason, or ends.
  // It must not call back into Executions.
  using Observer = std::function<void(ExecutionId)>;
  using IdMaker = std::function<std::string()>;

  // `settings` and `fleet` must outlive this object.
  Executions(const SchedulerSettings& settings, Fleet& fleet, IdMaker new_attempt_id,
             Observer observer);

  // The execution with this id, or null. One that has ended can be found until the next
  // TakeChanges.
  Execution* Find(ExecutionId id);
  // The execution that has this attempt under way, or null.
  const Execution* FindAttempt(const std::string& attempt_id) const;
  // An execution that a job with this plan can join: it has the key, and Serves the job. Null if
  // there is none.
  Execution* FindShared(const records::ExecutionPlan& plan);
  // Why a queued execution waits, in a few words.
  static std::string WaitReason(const Execution& execution);
  Queue& queue() { return queue_; }
  const Queue& queue() const { return queue_; }
  const Usage& usage() const { return usage_; }
  Quotas& quotas() { return quotas_; }
  const Quotas& quotas() const { return quotas_; }
  Helpers& helpers() { return helpers_; }

  void ContinueAfter(ExecutionId last) { last_id_ = Raw(last); }
  void Restore(std::shared_ptr<const records::ExecutionPlan> plan, records::ExecutionRecord record,
               absl::Time now);
  // Queues a new execution. `record` gives its priority, rank, terms and profile.
  Execution& Create(std::shared_ptr<const records::ExecutionPlan> plan,
                    records::ExecutionRecord record, absl::Time now);
  // Makes an execution as urgent as a job of `scope` that comes to share it. `joining` is the
  // record that the job's own execution would have had.
  void Join(Execution& execution, const std::string& scope, const records::ExecutionRecord& joining,
            absl::Time now);
  // Has the execution count against no token, so that none can hold up the others that share it.
  void DropToken(Execution& execution, absl::Time now);
  // Replaces an owner's own limits. ReviewQueue then fails what has become too large to start.
  void SetQuota(const OwnerId& owner, const v1::QuotaLimits& limits);
  // Stops an execution that no job wants any more.
  void Stop(Execution& execution, absl::Time now);

  void OnReport(Agent& agent, const v1::AttemptReport& report, absl::Time now);
  // Handles the attempts that are allocated on a newly connected agent but are not in `reported`.
  // One that had not begun is sent again if there is room; the others count as lost.
  void OnUnreported(Agent& agent, const std::set<std::string>& reported, absl::Time now);
  void LoseAttempts(Agent& agent, const std::string& why, absl::Time now);
  // Refuses from now on any result for the attempts that were lost under this agent's name.
  void Disown(const std::string& agent);
  // If the agent's machine is going away, queues its repeatable attempts again. One that is
  // uploading is left for as long as the agent is connected.
  void HandBack(Agent& agent, absl::Time now);
  // Notes that a person enters the attempt, after which its execution is never preempted.
  void OnShell(const std::string& attempt_id);
  // As LoseAttempts, but leaves the attempts whose Pods have attached, and so have their own
  // leases.
  void OnLeaseEnded(Agent& agent, const std::string& why, absl::Time now);
  v1::Assignment OrderFor(const Execution& execution, const v1::Attempt& attempt) const;
  // Has the execution stored, and tells the observer.
  void Touch(const Execution& execution);

  // Once `phase_delay` has passed, marks the executions whose attempts reached a new phase as
  // changed, so that the phases are stored.
  void StorePhases(absl::Time now);
  // Takes back the attempts whose Pods have waited too long or are too many, or whose jobs could
  // start elsewhere.
  void ReviewPods(absl::Time now);
  // Brings the queue up to date with the fleet, and fails what is past its queue deadline.
  void ReviewQueue(absl::Time now);
  // Places what can start, and stops the helpers that are in its way. The fleet must not have
  // changed since ReviewQueue.
  void Dispatch(absl::Time now);
  // Stops less urgent attempts for the executions that Dispatch has just left waiting.
  void Preempt(absl::Time now);
  // Has `placer` keep the room that is being made for each execution, and returns those.
  std::vector<Execution*> HoldClaims(Placer& placer, absl::Time now);
  absl::Time NextWake() const;
  void TakeChanges(Changes& changes);

 private:
  Execution& Insert(std::shared_ptr<const records::ExecutionPlan> plan,
                    records::ExecutionRecord record);
  void End(Execution& execution, v1::Outcome outcome, const std::string& attempt_id,
           absl::Time now);
  void Unshare(const Execution& execution);

  // In dispatch.cc.
  NeedQueue& AddToQueue(Execution& execution, absl::Time now);
  void Enqueue(Execution& execution, absl::Time now);
  int64_t Review(NeedQueue& need_queue, absl::Time now);
  bool UpdateWaitReason(NeedQueue& need_queue);
  void ExpireOverdue(NeedQueue& need_queue, absl::Time now);
  // Whether the execution's order has been sent, and its agent has yet to say that it has it.
  bool IsUnanswered(ExecutionId id);

  // In charges.cc. `sign` is 1 when an attempt starts and -1 when it ends.
  void Charge(const Execution& execution, int sign);
  // Fails a queued execution if a quota says that it may not start, and returns whether it did.
  bool RefuseForQuota(Execution& execution, absl::Time now);

  // In attempts.cc.
  void Start(Execution& execution, const Placement& placement, absl::Time now);
  void Occupy(Execution& execution, Agent& agent);
  void SendStart(const Execution& execution, const Agent& agent);
  void CloseAttempt(Execution& execution, const v1::Outcome& outcome, absl::Time now);
  void EndAttempt(Execution& execution, v1::Outcome outcome, absl::Time now);

  // In preempting.cc.
  void SetTerms(Execution& execution, records::PreemptionTerms terms);
  void OrderStop(const Agent& agent, const std::string& attempt_id, const std::string& reason);
  void StopFor(const Execution& urgent, Execution& victim, Agent& host, absl::Time now);
  bool HasLapsed(ExecutionId claimant, const std::string& host);
  void PlaceClaimants(Placer& placer, absl::Time now);
  void HandBackAttempt(Execution& execution, const Agent& agent, absl::Time now);
  // The outcome to record for the execution's latest attempt: `outcome`, or in its place the
  // preemption or the departure that cut the attempt short.
  static v1::Outcome AsInterrupted(const Execution& execution, const Agent& agent,
                                   v1::Outcome outcome);

  // In pod_waits.cc.
  void NotePod(Execution& execution, Agent& agent, const v1::AttemptReport& report);
  absl::Time NextPodReview() const;
  void ReviewPodsOf(Agent& controller, absl::Time now);
  void EndUnstarted(Execution& execution, const Agent& controller, const v1::Outcome& outcome,
                    absl::Time now);

  // In reports.cc. Running returns the execution `id` if `attempt_id` is its current attempt and is
  // on `agent`, and otherwise null.
  Execution* Running(ExecutionId id, const Agent& agent, const std::string& attempt_id);
  void OnStaleReport(Agent& agent, const v1::AttemptReport& report, absl::Time now);
  void AcceptLateSuccess(Execution& execution, v1::Attempt& lost, const v1::Outcome& outcome,
                         absl::Time now);
  void Readopt(Execution& execution, Agent& agent, const v1::AttemptReport& report, absl::Time now);
  void StopOrphan(Agent& agent, const v1::AttemptReport& report, absl::Time now);
  void Lose(Agent& agent, const std::string& attempt_id, const std::string& why, absl::Time now);

  const SchedulerSettings& settings_;
  Fleet& fleet_;
  IdMaker new_attempt_id_;
  Observer observer_;
  absl::node_hash_map<ExecutionId, Execution> executions_;
  // The executions that can be shared, by job key. Each view points into its execution's plan.
  std::multimap<absl::string_view, Execution*> by_key_;
  absl::flat_hash_map<std::string, const Execution*> by_attempt_;
  // Pairs of an agent's name and an execution that has lost an attempt on that agent.
  std::set<std::pair<std::string, ExecutionId>> lost_on_;
  Usage usage_;
  Quotas quotas_;
  Queue queue_;
  // The queued executions that asked for more than a cap, until ReviewQueue.
  std::set<ExecutionId> too_large_;
  // When ReviewQueue was last called, and its budget on a queue of many needs.
  absl::Time reviewed_ = absl::InfinitePast();
  UpkeepBudget upkeep_;
  Helpers helpers_;
  OrderPacer pacer_;
  VictimIndex victims_;
  // The executions that attempts are being stopped for, each with the name of their host. Such a
  // claim is placed before the rest of the queue.
  std::map<ExecutionId, std::string> claims_;
  // No queued execution preempts with a higher priority than this.
  int highest_priority_ = 0;
  absl::Time last_search_ = absl::InfinitePast();
  absl::Time search_wake_ = absl::InfiniteFuture();
  absl::Time pods_reviewed_ = absl::InfinitePast();
  int64_t last_id_ = 0;
  absl::Time warm_wake_ = absl::InfiniteFuture();
  std::set<ExecutionId> new_phases_;
  absl::Time phases_due_ = absl::InfiniteFuture();
  std::set<ExecutionId> changed_;
  std::set<ExecutionId> created_;
  std::vector<v1::Attempt> ended_attempts_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_EXECUTIONS_H_
