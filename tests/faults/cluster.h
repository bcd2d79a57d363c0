// A model of a Kubernetes cluster: its nodes, scheduler and autoscaler, a controller, and Pods that
// talk to the server on streams of their own.

#ifndef TESTS_FAULTS_CLUSTER_H_
#define TESTS_FAULTS_CLUSTER_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tests/faults/server.h"

namespace buildml::faults {

class Cluster {
 public:
  static constexpr char kName[] = "cluster";

  // Its controller starts at once. It must live as long as the world runs.
  Cluster(World& world, Referee& referee, Server& server);

  bool IsClean() const { return pods_.empty() && gone_.empty(); }
  // Has one thing go wrong, for `time` if it is of a kind that lasts.
  void Strike(absl::Duration time);

 private:
  struct Pod {
    v1::Assignment order;
    v1::PodStatus status;
    // Null between streams.
    std::shared_ptr<Wire> wire;
    // Unspecified until its agent has the order.
    v1::AttemptPhase phase = v1::ATTEMPT_PHASE_UNSPECIFIED;
    v1::Outcome outcome;
  };
  using PodPtr = std::shared_ptr<Pod>;

  // The controller.
  void Connect();
  void Obey(const v1::AttachResponse& orders);
  void Create(const v1::Assignment& order);
  void Report(const v1::AttemptReport& report);
  void Announce();
  static v1::AttemptReport ReportOf(const Pod& pod, v1::AttemptPhase phase);

  // Kubernetes.
  void AddNode(v1::NodeGroup& group);
  void LoseNode();
  void ScheduleSoon();
  void Schedule();
  bool HasRoom(const v1::NodeGroup& group, const v1::Node& node, const v1::Grant& grant) const;
  void Grow(v1::NodeGroup& group);
  // Deletes the Pod. With an outcome, the controller reports that.
  void Delete(const std::string& id, const std::optional<v1::Outcome>& outcome);

  // A Pod's agent.
  void WhileThere(const PodPtr& pod, absl::Duration delay, std::function<void(Pod&)> action);
  void ConnectPod(Pod& pod);
  void ObeyInPod(Pod& pod, const v1::AttachResponse& orders);
  void Advance(Pod& pod, v1::AttemptPhase phase, v1::Outcome outcome = {});

  World& world_;
  Referee& referee_;
  Server& server_;
  v1::Host host_;
  // By attempt id.
  std::map<std::string, PodPtr> pods_;
  // The controller's reports on deleted Pods, until it is told to forget them or restarts.
  std::map<std::string, v1::AttemptReport> gone_;
  // Null between streams.
  std::shared_ptr<Wire> wire_;
  int last_node_ = 0;
  int last_pod_ = 0;
  // By group: the nodes that are being started.
  std::map<std::string, int> coming_;
  // Until these times the controller is dead, nothing in the cluster reaches the server, other
  // namespaces fill every node, and a gate holds every new Pod.
  absl::Time dead_until_;
  absl::Time cut_off_until_;
  absl::Time full_until_;
  absl::Time gated_until_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_CLUSTER_H_
