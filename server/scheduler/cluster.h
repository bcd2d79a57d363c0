// A Kubernetes cluster, as the scheduler sees it.
//
// Each node is an Agent that only placement knows, so cohorts, reservations and preemption work on
// it as on a host. A group that may grow also has future nodes, which do not exist yet. The
// controller's Agent is in no cohort. It has the allocation of every attempt, and the Cluster puts
// a copy of each on one node, its seat: the node that its Pod is bound to or, until Kubernetes has
// chosen, one that has room for it.

#ifndef SERVER_SCHEDULER_CLUSTER_H_
#define SERVER_SCHEDULER_CLUSTER_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/api/clusters.h"
#include "server/scheduler/agent.h"
#include "server/scheduler/pod_quota.h"

namespace buildml::server {

struct ClusterPod {
  bool is_bound() const { return !node.empty(); }
  // Whether it has no node, and is expected to get one at once.
  bool is_starting() const {
    return !is_bound() && !is_slow && wait == v1::POD_WAIT_UNSPECIFIED &&
           !grant.pod().preferred_node().empty();
  }
  bool is_pending() const { return !is_bound() && !is_starting(); }
  // Whether it is pending for something other than a node, such as a quota or Kueue.
  bool is_held() const {
    return !is_bound() && wait != v1::POD_WAIT_NODE &&
           (is_slow || wait != v1::POD_WAIT_UNSPECIFIED);
  }
  // Whether Kubernetes finds no node for it, although its seat seems to have room.
  bool is_unschedulable() const {
    return !is_bound() && wait == v1::POD_WAIT_NODE && seat != nullptr && !seat->node->is_future;
  }
  // Whether a node that has no room for this Pod has none for `other` either.
  bool AsksNoMoreThan(const v1::Grant& other) const;
  // Whether it is unschedulable, and so shows that none of the nodes open to `other` has room for
  // it.
  bool RulesOut(const ClusterPod& other) const;

  v1::Grant grant;
  absl::Time expected_end;
  std::string node;
  v1::PodWait wait = v1::POD_WAIT_UNSPECIFIED;
  // Kubernetes has long said nothing of it.
  bool is_slow = false;
  // When a review first found it waiting for a node or, once it has one, for its containers.
  absl::Time waiting_since = absl::InfiniteFuture();
  // Null if the cluster does not list its node, or no node has room for it.
  Agent* seat = nullptr;
};

struct ClusterGroup {
  // How many Pods may be starting at once. Other namespaces may have filled nodes that seem free,
  // so the window opens only as Pods are bound, and shuts when one is not.
  static constexpr int kFirstWindow = 8;
  static constexpr int kLargestWindow = 128;
  // How long bound Pods count as proof that the nodes are as free as they seem.
  static constexpr absl::Duration kWindowLife = absl::Minutes(1);

  // Narrows a window that has outlived its proof. Call it when a Pod is placed on one of the nodes.
  void AgeWindow(absl::Time now);
  // An unschedulable Pod that asks for no more than `grant`. It shows that no
  // node has room for `grant`, but perhaps those that it avoids. Null if there is none.
  const ClusterPod* CrowdingFor(const v1::Grant& grant) const;
  // Whether such a Pod could have gone to `node`.
  bool IsCrowded(const v1::Grant& grant, const Agent& node) const;
  // A node that answers for the group, which is in service if any is. Null if it has none.
  const Agent* Sample() const;

  std::string name;
  // As ShapeOf gives it. It is the host of each of the group's nodes.
  v1::Host shape;
  // Changes with `shape`, and differs from that of every other group of the fleet.
  int64_t serial = 0;
  int max_nodes = 0;
  std::vector<Agent*> nodes;
  std::vector<Agent*> future_nodes;
  int window = kFirstWindow;
  absl::Time window_since = absl::InfinitePast();
  int starting = 0;
  int pending = 0;
  // A Pod has waited for a node until its timeout, and none has been bound since.
  bool is_stalled = false;
  // By attempt id.
  std::map<std::string, const ClusterPod*> unschedulable;
};

class Cluster {
 public:
  // The calls by which the fleet keeps its indexes of the nodes true.
  struct Hooks {
    // The node is new, or anything about it may have changed.
    std::function<void(Agent&)> refresh;
    // Its allocations have changed.
    std::function<void(Agent&)> recount;
    // It is about to be destroyed.
    std::function<void(Agent&)> remove;
    std::function<int64_t()> new_serial;
  };
  // When the quota should have room for a Pod, and what it then has beside that.
  struct QuotaSlot {
    absl::Time start;
    PodQuota spare;
  };

  // `controller` must outlive this object. Call Update before anything else.
  Cluster(Agent& controller, Hooks hooks) : controller_(controller), hooks_(std::move(hooks)) {}
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  Agent& controller() const { return controller_; }
  const v1::Cluster& settings() const { return controller_.host().cluster(); }
  absl::Duration pending_timeout() const;
  const std::map<std::string, ClusterGroup>& groups() const { return groups_; }
  const PodQuota& quota() const { return quota_; }
  // The node that Kubernetes calls `name`, or null.
  Agent* FindNode(const std::string& name);
  // The Pod of an attempt that has an allocation on the controller.
  const ClusterPod& PodOf(const std::string& attempt_id) const { return pods_.at(attempt_id); }
  // The attempts whose Pods have no node, or wait for their containers.
  const std::set<std::string>& waiting() const { return waiting_; }
  // The nodes that are suspended after host faults, by their names in Kubernetes.
  const std::set<std::string>& suspended() const { return suspended_; }
  int pending() const { return pending_; }
  // Whether one more Pod may be made for which no node of `group` seems to have room, beside
  // `expected` that are not pending yet. The stalled groups share half of the bound, so that a kind
  // of node that is not to be had keeps no other from growing.
  bool MayAddPending(const ClusterGroup& group, int expected = 0) const;
  // Whether so many Pods are held that the cluster is to get no more.
  bool IsHeldUp() const { return held_ > 0 && held_ >= settings().max_pending_pods(); }
  // Nothing if the quota lacks room for the Pod even once all of the controller's have ended.
  std::optional<QuotaSlot> QuotaSlotFor(const v1::Grant& grant, absl::Time now) const;
  // Adds the sums over the nodes, and the use of each group.
  void Describe(v1::Agent& out) const;

  // Follows a change to the controller's record or presence.
  void Update();
  // Removes every node.
  void Dissolve();
  // Each of these follows a change to the controller's allocation for the attempt.
  void PutPod(const std::string& attempt_id);
  void RemovePod(const std::string& attempt_id);
  void SetPodStatus(const std::string& attempt_id, const v1::PodStatus& status);
  // Notes that a review has found the Pod waiting, and returns for how long it has.
  absl::Duration NoteWaiting(const std::string& attempt_id, absl::Time now);
  void MarkSlow(const std::string& attempt_id);
  // Notes that the Pod has waited for its whole pending timeout.
  void NoteTimeout(const std::string& attempt_id);
  // Follows a change to a node's suspension.
  void NoteSuspension(const Agent& node);

 private:
  using Nodes = std::map<std::string, Agent>;

  ClusterGroup* GroupOf(const ClusterPod& pod);
  void UpdateNodes();
  void UpdateGroup(const v1::NodeGroup& listed, const v1::Host& common, int& future_left,
                   Nodes& old);
  Agent& KeepNode(const std::string& key, ClusterGroup& group, Nodes& old);
  // Counts the Pod in, with a `sign` of 1, or out. No counted Pod may change.
  void Tally(const std::string& attempt_id, const ClusterPod& pod, int sign);
  void Seat(const std::string& attempt_id, ClusterPod& pod, Agent* node);
  void Reseat(const std::string& attempt_id, Agent* node);
  Agent* FindSeat(const ClusterPod& pod);
  void OfferRoom(Agent& node);
  void MakeRoom(Agent& node);

  Agent& controller_;
  Hooks hooks_;
  std::map<std::string, ClusterGroup> groups_;
  // By name. A future node's has a line feed, which no real one has.
  Nodes nodes_;
  // By attempt id.
  std::map<std::string, ClusterPod> pods_;
  // The attempts, by when they are expected to end.
  std::map<std::pair<absl::Time, std::string>, const ClusterPod*> endings_;
  std::set<std::string> waiting_;
  std::set<std::string> suspended_;
  PodQuota quota_;
  int pending_ = 0;
  int held_ = 0;
};

// What a node has free. Gives each of its allocations devices of that node.
FreeResources CountRoomOnNode(Agent& node);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_CLUSTER_H_
