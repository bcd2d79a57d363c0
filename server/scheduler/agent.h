// One agent, as the scheduler sees it.

#ifndef SERVER_SCHEDULER_AGENT_H_
#define SERVER_SCHEDULER_AGENT_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "buildml/v1/fleet.pb.h"
#include "server/scheduler/fit.h"
#include "server/scheduler/types.h"

namespace buildml::server {

class Cluster;
class Cohort;
struct Agent;
struct ClusterGroup;

// The resources that an attempt has on its host, until the agent says that it is gone. An
// allocation outlives its execution when the scheduler has given up on an attempt that still runs.
struct Allocation {
  ExecutionId execution{};
  std::string job;
  v1::Grant grant;
  absl::Time expected_end;
  // Whether `expected_end` comes from history, and not from a guess.
  bool end_is_learned = false;
  // The named caches that the attempt uses, as CacheName gives them.
  std::vector<std::string> caches;
};

// The resources that a helper has on its host, until the agent says that it is gone. Placement
// counts them as free, since a helper gives way to any job.
struct HelperAllocation {
  // The execution that it helps.
  ExecutionId execution{};
  std::string job;
  std::string scope;
  v1::Grant grant;
  absl::Time start;
  // It has been told to stop, and its record is closed.
  bool stopping = false;
};

std::string CacheName(const std::string& repository, const std::string& scope,
                      const std::string& name);

// An agent's Inventory, indexed.
struct IndexedInventory {
  void SetImages(const google::protobuf::RepeatedPtrField<v1::HostImage>& list);
  void SetRest(const v1::Inventory& inventory);

  // Image ids and manifest digests.
  absl::flat_hash_set<std::string> images;
  // The number of copies of each named cache.
  absl::flat_hash_map<std::string, int> caches;
  // When each cache was last used, as a count of the fleet's ended attempts since the server
  // started.
  absl::flat_hash_map<std::string, int64_t> cache_last_used;
  absl::flat_hash_set<std::string> mirrors;
  absl::flat_hash_set<std::string> blobs;
};

struct Capacity {
  int64_t millicpus = 0;
  int64_t devices = 0;
};

// The part of an Agent that only a cluster's node has.
struct ClusterNode {
  Cluster* cluster = nullptr;
  Agent* controller = nullptr;
  ClusterGroup* group = nullptr;
  const v1::Host* shape = nullptr;
  // It is one that an autoscaler may add, and `listed` is empty.
  bool is_future = false;
  v1::Node listed;
};

// An agent is changed only through Fleet, which keeps `available` and its own indexes true.
// A node of a cluster is an Agent too, named "CONTROLLER/NODE", which is never stored; see
// cluster.h.
struct Agent {
  const std::string& name() const { return record.name(); }
  const v1::Host& host() const { return node ? *node->shape : record.host(); }
  // The agent that takes the orders for this host: a node's controller, or else itself.
  Agent& owner() { return node ? *node->controller : *this; }
  const Agent& owner() const { return node ? *node->controller : *this; }
  // Whether the attempt was on this host. One whose Pod had no node was on none of its cluster's.
  bool Ran(const v1::Attempt& attempt) const;
  bool InService() const;
  // Whether it is drained, or its machine is going away.
  bool IsLeaving() const { return record.draining() || !host().going_away().empty(); }
  bool HasWorkingDevices() const;
  // Why the agent cannot take a job with these requirements now, even if idle. Empty if it can. The
  // causes that WhyUnfit reports are not checked.
  std::string WhyUnavailable(const HostRequirements& need) const;
  // Like WhyUnavailable, but only for the causes that do not depend on the agent's images.
  std::string WhyOutOfService(const HostRequirements& need) const;
  // Makes the checks that differ between the members of a cohort: the host's exact size, its local
  // images, and whether an ephemeral agent has had its job. The caller must have checked that the
  // cohort fits `need` and is in service for it.
  bool Suits(const HostRequirements& need) const;
  // The most CPU and memory that jobs without devices may use together on this host. Each device
  // keeps the most that a job has been given per device here, and at least one CPU; the rest is the
  // allowance. It is at most half the host if `have_other_hosts`, and otherwise at least half.
  CpuMemory CpuJobAllowance(bool have_other_hosts) const;
  // Raises the CPUs and memory that each device keeps to those of `grant`. Returns whether it did.
  bool NoteDeviceShare(const v1::Grant& grant);
  // An ephemeral agent takes none, as a helper would use up its one job. Nor does a node, where
  // Kubernetes would not count a helper's room as free.
  bool TakesHelpers() const { return host().caches_compiles() && !host().ephemeral() && !node; }
  // The part of `room` that this host's helpers, running or stopping, do not have.
  FreeResources BesideHelpers(FreeResources room) const;
  bool IsStoppingHelpers() const;
  v1::Agent Describe() const;

  records::AgentRecord record;
  // Set for a cluster's controller, which is in no cohort and has nothing `available`.
  Cluster* cluster = nullptr;
  std::optional<ClusterNode> node;
  bool online = false;
  IndexedInventory inventory;
  // The allocations of the attempts on this host, by attempt id.
  std::map<std::string, Allocation> allocations;
  // The resources that `allocations` leave.
  FreeResources available;
  // By attempt id.
  std::map<std::string, HelperAllocation> helpers;
  // The agent is ephemeral and has been given its one job.
  bool ephemeral_used = false;
  // When the server last ordered a probe.
  absl::Time probe_time = absl::InfinitePast();

  // The agent's place in its cohort's indexes.
  struct IndexSlot {
    Cohort* cohort = nullptr;
    size_t slot = 0;
    absl::Time idle_time = absl::InfinitePast();
  };
  IndexSlot index_slot;
  std::string cohort_key;
  // The agent's part of the fleet's capacity.
  Capacity capacity;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_AGENT_H_
