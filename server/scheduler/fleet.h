// The agents: which are connected, what each offers and has allocated, and whether it is in
// service.

#ifndef SERVER_SCHEDULER_FLEET_H_
#define SERVER_SCHEDULER_FLEET_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "server/scheduler/changes.h"
#include "server/scheduler/cluster.h"
#include "server/scheduler/cohort.h"
#include "server/scheduler/timers.h"

namespace buildml::server {

class Fleet {
 public:
  // Gets the name of a host or of a cluster's group, an agent that answers for it, and why it could
  // never run the job, which is empty if it could. Returns whether to go on.
  using HostVisitor = absl::FunctionRef<bool(const std::string&, const Agent&, const std::string&)>;

  // `settings` must outlive the fleet.
  explicit Fleet(const SchedulerSettings& settings) : settings_(settings) {}
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;

  // The agent with this name, or null. The pointer is valid until the agent is removed.
  Agent* Find(const std::string& name);
  const std::map<std::string, Agent>& agents() const { return agents_; }
  // As Find, but also for a node, whose pointer is valid until its controller next changes.
  Agent* FindHost(const std::string& name);
  const Agent* FindHost(const std::string& name) const;
  // By the controller's name.
  const std::map<std::string, Cluster>& clusters() const { return clusters_; }
  // By Cohort::KeyOf.
  const std::map<std::string, Cohort>& cohorts() const { return cohorts_; }
  // A number that rises with every change, except to free resources and to the parts of inventories
  // other than images.
  int64_t version() const { return version_; }
  // The total CPUs and devices of the connected agents.
  const Capacity& capacity() const { return capacity_; }
  // CohortsFor gives the cohorts whose offer meets `need`, and CohortsServing those of them with a
  // member that can serve it now, less those with a doubtful driver if there are others. The
  // pointers are valid until version() changes.
  std::vector<const Cohort*> CohortsFor(const HostRequirements& need) const;
  std::vector<const Cohort*> CohortsServing(const HostRequirements& need) const;
  // Whether a host fits, in service or not.
  bool AnyFits(const HostRequirements& need) const;
  // The agents that have an image or a cache, by its name in IndexedInventory.
  absl::Span<Agent* const> AgentsWith(const std::string& name) const;
  // Why no host in service fits, in words. Empty if one does.
  std::string WhyNoHost(const HostRequirements& need) const;
  // Visits each host and each group of a cluster, by name.
  void JudgeHosts(const HostRequirements& need, HostVisitor visit) const;
  // Why the job is to fail at once: it cannot be a Pod, and its pools have only clusters. Empty if
  // it is not.
  std::string WhyRefused(const HostRequirements& need) const;
  // Whether no host that fits is in service, but one is known or may be started on demand. Nodes do
  // not count.
  bool ExpectsHost(const HostRequirements& need) const;
  // The most memory on any host that meets `need`, ignoring the memory that `need` asks for.
  Bytes LargestMemory(HostRequirements need) const;

  // Adds a stored agent as offline, with a fresh lease.
  void Restore(const records::AgentRecord& record, absl::Time now);
  Agent& Connect(const v1::Hello& hello, absl::Time now);
  void Disconnect(Agent& agent, absl::Time now);
  // Forgets an agent. It must be offline, and its allocations must have been released.
  void Remove(Agent& agent);
  void SetHost(Agent& agent, const v1::Host& host);
  void SetInventory(Agent& agent, const v1::Inventory& inventory);
  void Drain(Agent& agent, const std::string& reason);
  void Resume(Agent& agent);
  // Records whether an ephemeral agent that has just connected has already had its one job.
  void SetEphemeralUsed(Agent& agent, bool ephemeral_used);
  // Takes the ephemeral agents that have been given their job out of their cohorts. AddAllocation
  // leaves them there so that a pass of placement can go on. Returns whether there were any.
  bool RetireUsedEphemerals();

  void AddAllocation(Agent& agent, const std::string& attempt_id, Allocation allocation);
  void ReleaseAllocation(Agent& agent, const std::string& attempt_id);
  // Notes where the Pod of an allocation is. Its node is taken to hold `image` from then on.
  void NotePod(Agent& controller, const std::string& attempt_id, const v1::PodStatus& status,
               const std::string& image);
  void AddHelper(Agent& agent, const std::string& attempt_id, HelperAllocation helper);
  // Orders the agent to stop a helper, which keeps its allocation until ReleaseHelper.
  void StopHelper(Agent& agent, const std::string& attempt_id);
  void ReleaseHelper(Agent& agent, const std::string& attempt_id);

  // Counts the failures in a row that the host may have caused. They suspend nobody, since a job
  // can cause them too; an agent that has not probed its host by itself is asked to. In a
  // cluster, `agent` is the node.
  void NoteOutcome(Agent& agent, const v1::Outcome& outcome, absl::Time now);
  // Counts an attempt whose job has since succeeded on another host, and suspends the attempt's
  // host once it has too many of those in a row.
  void NoteProvenFault(const v1::Attempt& attempt, absl::Time now);
  void NoteProbe(Agent& agent, const v1::ProbeResult& result, absl::Time now);

  // The message that will go to an agent with this batch. It is dropped if the agent is offline.
  v1::AttachResponse& OrdersFor(const Agent& agent) { return orders_[agent.name()]; }
  // Orders the probes that are due, and returns the agents whose lease has just run out.
  std::vector<Agent*> Tick(absl::Time now);
  absl::Time NextWake() const;
  void TakeChanges(Changes& changes);

 private:
  // Indexes the agent again after a change to its record or its presence.
  void Refresh(Agent& agent);
  // The part of Refresh for a host or a node.
  void Index(Agent& agent);
  void MarkChanged(const Agent& agent);
  void LeaveCohort(Agent& agent);
  void Recount(Agent& agent);
  void SetCapacity(Agent& agent, const Capacity& capacity);
  void ReplaceInventory(Agent& agent, IndexedInventory indexed);
  void StartLease(const std::string& name, absl::Time now);

  // In fleet_clusters.cc.
  void RefreshCluster(Agent& agent);
  void RemoveCluster(Agent& agent);
  void RemoveNode(Agent& node);

  const SchedulerSettings& settings_;
  std::map<std::string, Agent> agents_;
  std::map<std::string, Cluster> clusters_;
  int64_t last_group_serial_ = 0;
  std::map<std::string, Cohort> cohorts_;
  absl::flat_hash_map<std::string, std::vector<Agent*>> agents_with_;
  Capacity capacity_;
  std::set<std::string> newly_used_ephemerals_;
  Timers leases_;
  // The last time that the server is known to have been running. Tick uses it to notice that the
  // server was paused. Meaningful only while some agent's lease is running.
  absl::Time awake_;
  Timers probes_;
  int64_t version_ = 0;
  int64_t use_clock_ = 0;
  std::set<std::string> changed_;
  Orders orders_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_FLEET_H_
