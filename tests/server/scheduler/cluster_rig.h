// A Rig with a cluster named "k8s": its controller, Kubernetes' scheduler and the Pods.

#ifndef TESTS_SERVER_SCHEDULER_CLUSTER_RIG_H_
#define TESTS_SERVER_SCHEDULER_CLUSTER_RIG_H_

#include <map>
#include <string>

#include "tests/server/scheduler/rig.h"

namespace buildml::server {

struct GroupDef {
  int nodes = 1;
  int cpus = 4;
  int memory_gib = 64;
  int gpus = 0;
  int max_nodes = 0;
};

struct FakePod {
  const std::string& job() const { return order.spec().script(); }

  v1::Assignment order;
  v1::PodStatus status;
  bool attached = false;
  bool told_to_stop = false;
};

class ClusterRig : public Rig {
 public:
  static constexpr char kName[] = "k8s";
  static constexpr char kGpu[] = "nvidia.com/gpu";

  explicit ClusterRig(const SchedulerSettings& settings = {});

  v1::Cluster& cluster() { return *host.mutable_cluster(); }
  // Its nodes are named "NAME0", "NAME1"... None of these three tells the server.
  v1::NodeGroup& AddGroup(const std::string& name, const GroupDef& group = {});
  v1::Node& AddNode(const std::string& group);
  void AddQuota(const std::string& resource, int64_t hard, int64_t used_by_others = 0);
  // Attaches the controller and its Pods, or sends the host again. Kubernetes then looks at its
  // Pods.
  void Sync();
  // Restarts the server, and attaches everything again.
  void RestartAndAttach();

  FakePod& PodOf(const std::string& job);
  // The Pod reports its own end.
  void FinishPod(const std::string& job, v1::FailureKind failure = v1::FAILURE_KIND_UNSPECIFIED);
  // The Pod dies, and the controller reports it with its `status`.
  void KillPod(const std::string& job, const v1::Outcome& outcome);
  // The controller reports the Pod's `status`.
  void ReportPod(const std::string& job);

  // "a@n0 b@-": the Pods by job, each with its node.
  std::string Pods() const;
  int Unbound() const;
  // The verdicts of `why`, as "HOST: REASON" on a line each.
  std::string Why(RunId run, const std::string& job);

  v1::Host host;
  // By attempt id.
  std::map<std::string, FakePod> pods;
  // By node: the CPUs that other namespaces use, which the controller cannot see.
  std::map<std::string, int> hidden_cpus;
  // If set, Pods wait for this and get no node.
  v1::PodWait held_by = v1::POD_WAIT_UNSPECIFIED;
  // A group whose Pods `held_by` lets through.
  std::string unheld_group;
  // Kubernetes takes the last node with room, whichever the Pod prefers.
  bool ignores_preference = false;
  // Pods that get a node wait for their image.
  bool pulls_slowly = false;
  int most_unbound = 0;

 private:
  // By node: the millicpus and the devices of its Pods.
  using Uses = std::map<std::string, std::pair<int64_t, int>>;

  static v1::AttemptReport ReportOf(const FakePod& pod, v1::AttemptPhase phase);
  void Obey(const std::string& stream, const v1::AttachResponse& orders);
  void Schedule();
  std::string ChooseNode(const FakePod& pod, Uses& uses);
  void AttachPod(FakePod& pod);
  void DetachPod(FakePod& pod);
  void Tell(const std::string& stream, const v1::AttemptReport& report);

  bool connected_ = false;
};

}  // namespace buildml::server

#endif  // TESTS_SERVER_SCHEDULER_CLUSTER_RIG_H_
