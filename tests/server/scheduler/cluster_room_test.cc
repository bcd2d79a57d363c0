// What fits a cluster, and when it has room.

#include "absl/strings/str_cat.h"
#include "server/scheduler/cluster_limits.h"
#include "tests/server/scheduler/cluster_rig.h"

namespace buildml::server {
namespace {

TEST_CASE_METHOD(ClusterRig, "Three half-empty nodes are not taken for a free one") {
  AddGroup("n", {.nodes = 3});
  Sync();
  Submit(Copies(3, {.name = "half", .cpus = 2}));
  REQUIRE(Pods() == "half0@n0 half1@n1 half2@n2");
  const RunId run = Submit({{.name = "whole", .cpus = 4}});
  CHECK(States(run) == "queued");
  CHECK(Why(run, "whole") ==
        "k8s/n: none of its 3 nodes has room (n0: it is held for this job; the job needs 4 CPUs (2 "
        "free))");
  CHECK(Explain(run, "whole").has_estimated_start_time());

  // Kubernetes may not put a later Pod on the node that drains.
  Submit({{.name = "small"}});
  CHECK(absl::c_linear_search(PodOf("small").order.grant().pod().avoided_nodes(), "n0"));
  FinishPod("half0");
  CHECK(PodOf("whole").status.node() == "n0");
  CHECK(ExecutionOf(run, "whole").attempts(0).agent() == "k8s");
  CHECK(ExecutionOf(run, "whole").attempts(0).pod().node() == "n0");
  CHECK(most_unbound == 0);
}

TEST_CASE_METHOD(ClusterRig, "A Pod takes room where Kubernetes puts it, also after a restart") {
  AddGroup("n", {.nodes = 2, .cpus = 16, .gpus = 4});
  ignores_preference = true;
  Sync();
  Submit({{.name = "a", .gpus = 3}});
  REQUIRE(PodOf("a").order.grant().pod().preferred_node() == "n0");
  CHECK(PodOf("a").order.grant().pod().device_resource() == kGpu);
  CHECK(PodOf("a").order.grant().device_ids_size() == 3);
  if (GENERATE(false, true)) RestartAndAttach();
  const RunId run = Submit({{.name = "b", .gpus = 4}, {.name = "c", .gpus = 2}});
  CHECK(PodOf("b").order.grant().pod().preferred_node() == "n0");
  CHECK(Pods() == "a@n1 b@n0");
  CHECK(States(run) == "running queued");
  const v1::Agent shown = Describe(kName);
  CHECK(shown.host().millicpus() == 32'000);
  CHECK(shown.host().cluster().groups(0).nodes().empty());
  CHECK(shown.node_groups(0).pods() == 2);
  CHECK(shown.node_groups(0).free().devices().at(kGpu) == 1);
}

TEST_CASE_METHOD(ClusterRig, "A node's room is less its other Pods and each Pod's overhead") {
  v1::Node& node = *AddGroup("n", {.cpus = 8}).mutable_nodes(0);
  cluster().mutable_pod_overhead()->set_millicpus(500);
  cluster().set_default_memory_bytes(GiB(2).count());
  node.mutable_room()->set_millicpus(4500);
  Sync();
  const RunId large = Submit({{.name = "large", .cpus = 8}});
  CHECK(JobOf(large, "large").reason() ==
        "no host fits (k8s/n: the job needs 8 CPUs and the host has 7.5)");
  const RunId run = Submit(Copies(6, {.name = "a"}));
  CHECK(pods.size() == 3);
  CHECK(PodOf("a0").order.grant().memory_bytes() == GiB(2).count());
  CHECK(PodOf("a0").order.grant().memory_limit_bytes() == 0);

  node.mutable_room()->set_millicpus(8000);
  node.set_pods(4);
  Sync();
  CHECK(pods.size() == 4);
  CHECK_THAT(Why(run, "a4"), Has("it has no room for another Pod"));
  node.clear_pods();
  node.set_problem("it is cordoned");
  Sync();
  CHECK(JobOf(run, "a4").reason() ==
        "no host that fits is in service (k8s/n: no node takes Pods (n0: it is cordoned))");
  CHECK(Describe(kName).node_groups(0).problems(0) == "n0: it is cordoned");
  CHECK(most_unbound == 0);
}

TEST_CASE_METHOD(ClusterRig, "The namespace's quota holds across nodes") {
  AddGroup("n", {.nodes = 4});
  AddQuota("millicpus", 6000, 2000);
  Sync();
  const RunId never = Submit({{.name = "never", .cpus = 4, .edit = [](v1::JobSpec& spec) {
                                 spec.mutable_requirements()->set_arch("aarch64");
                               }}});
  CHECK_THAT(JobOf(never, "never").reason(), Has("k8s/n: the job needs aarch64"));
  Submit(Copies(3, {.name = "a"}));
  const RunId large = Submit({{.name = "large", .cpus = 3}});
  CHECK(Why(large, "large") ==
        "k8s/n: the ResourceQuota \"builds\" limits requests.cpu to 6, with 1 left, and the job's "
        "Pod needs 3");
  CHECK(!Explain(large, "large").has_estimated_start_time());

  // What comes free is kept for the large job.
  const RunId later = Submit(Copies(3, {.name = "b"}));
  CHECK(Why(later, "b0") ==
        "k8s/n: what is left of the cluster's quota is held for large of run 3");
  FinishPod("a0");
  CHECK(pods.size() == 2);
  FinishPod("a1");
  CHECK(States(large) == "running");
  CHECK(States(later) == "queued queued queued");
  cluster().mutable_quota_limits(0)->set_used_by_others(0);
  Sync();
  CHECK(States(later) == "running running queued");
}

TEST_CASE_METHOD(ClusterRig, "A job that others' use of the quota rules out holds up no other") {
  AddGroup("n", {.nodes = 2});
  AddQuota("millicpus", 6000, 3000);
  Sync();
  const RunId large = Submit({{.name = "large", .cpus = 4}});
  CHECK(States(Submit(Copies(3, {.name = "a"}))) == "running running running");
  CHECK(States(large) == "queued");
}

TEST_CASE_METHOD(ClusterRig, "Quotas of devices and of Pods, and max_pods, are kept to") {
  AddGroup("gpu", {.nodes = 2, .cpus = 16, .gpus = 4});
  AddQuota(kGpu, 3);
  cluster().set_max_pods(4);
  Sync();
  const RunId gpus = Submit(Copies(4, {.name = "g", .gpus = 1}));
  CHECK(pods.size() == 3);
  CHECK_THAT(Why(gpus, "g3"), Has("limits nvidia.com/gpu to 3, with 0 left"));
  const RunId four = Submit({{.name = "four", .gpus = 4}});
  CHECK_THAT(
      JobOf(four, "four").reason(),
      Has("no host fits (k8s/gpu: the ResourceQuota \"builds\" limits nvidia.com/gpu to 3, and "
          "the job's Pod needs 4)"));
  const RunId cpus = Submit(Copies(2, {.name = "c"}));
  CHECK(States(cpus) == "running queued");
  CHECK(Why(cpus, "c1") == "k8s/gpu: the cluster has its max_pods of 4 Pods");
}

TEST_CASE_METHOD(ClusterRig, "What a cluster would refuse does not fit it") {
  v1::NodeGroup& group = AddGroup("n", {.cpus = 16, .gpus = 4});
  const auto why = [this](const JobDef& job) {
    Sync();
    return JobOf(Submit({job}), job.name).reason();
  };
  SECTION("a LimitRange") {
    cluster().mutable_largest_grant()->set_memory_bytes(GiB(8).count());
    CHECK_THAT(why({.name = "a", .memory_gib = 9}),
               Has("needs 9 GiB of memory and the namespace's LimitRange allows 8 GiB"));
    // Nor does a retry grow past it.
    const RunId run = Submit({{.name = "b", .memory_gib = 6}});
    FinishPod("b", v1::FAILURE_KIND_OUT_OF_MEMORY);
    CHECK(PodOf("b").order.grant().memory_limit_bytes() == GiB(8).count());
    FinishPod("b", v1::FAILURE_KIND_OUT_OF_MEMORY);
    CHECK(States(run) == "failed");
  }
  SECTION("a taint") {
    group.set_accelerator_jobs_only(true);
    CHECK_THAT(why({.name = "a"}), Has("the nodes take only jobs with an accelerator"));
  }
  SECTION("a part of a TPU node") {
    group.set_all_devices_at_once(true);
    CHECK_THAT(why({.name = "a", .gpus = 2}), Has("must ask for all 4 devices"));
    CHECK(why({.name = "b", .gpus = 4}).empty());
  }
  SECTION("several slices") {
    for (v1::Device& device : *group.mutable_devices()) device.set_slice(true);
    CHECK_THAT(why({.name = "a", .gpus = 2}), Has("not counting MIG instances or time slices"));
  }
  SECTION("a capability") {
    const auto ptrace = [](v1::JobSpec& spec) {
      spec.mutable_container()->add_capabilities("SYS_PTRACE");
    };
    host.set_sets_kernel_options(true);
    CHECK_THAT(why({.name = "a", .edit = ptrace}),
               Has("not let jobs add the capability SYS_PTRACE"));
    cluster().add_capabilities("SYS_PTRACE");
    Sync();
    CHECK(Pods() == "a@n0");
  }
  SECTION("a fork's job") {
    Sync();
    CHECK(States(Submit({{.name = "a"}}, {.scope = "fork:refs/pull/1/head"})) == "queued");
  }
}

TEST_CASE_METHOD(ClusterRig, "A job's memory does not grow into that of the controller's Pod") {
  v1::Node& node = *AddGroup("n").mutable_nodes(0);
  if (GENERATE(false, true)) {
    node.mutable_room()->set_memory_bytes(GiB(63).count());
  } else {
    AddQuota("memory_bytes", GiB(64).count(), GiB(1).count());
  }
  Sync();
  Submit({{.name = "a", .memory_gib = 40}});
  FinishPod("a", v1::FAILURE_KIND_OUT_OF_MEMORY);
  CHECK(PodOf("a").order.grant().memory_limit_bytes() == GiB(63).count());
  FinishPod("a");

  profiles["b"].set_peak_memory_bytes(GiB(100).count());
  Submit({{.name = "b"}});
  CHECK(PodOf("b").order.grant().memory_bytes() == GiB(63).count());
}

TEST_CASE("A job that cannot be a Pod is refused where there are only clusters") {
  const JobDef privileged = {.name = "a", .edit = [](v1::JobSpec& spec) {
                               spec.mutable_container()->set_privileged(true);
                             }};
  const bool on_demand = GENERATE(false, true);
  ClusterRig rig({.hosts_on_demand = on_demand});
  rig.AddGroup("n");
  rig.Sync();
  rig.AddHost("outside", {.pool = "forks"});
  const RunId run = rig.Submit({privileged});
  CHECK(rig.States(run) == (on_demand ? "queued" : "failed"));
  CHECK_THAT(rig.JobOf(run, "a").reason(), Has("container.privileged cannot work in a Pod"));

  rig.AddHost("host");
  rig.Detach("host");
  CHECK(rig.States(rig.Submit({privileged})) == "queued");
  rig.Attach("host");
  CHECK(rig.Running() == "a@host");
  CHECK(rig.pods.empty());
}

TEST_CASE_METHOD(ClusterRig, "A cluster does not answer for the images of a host that is away") {
  HostRequirements need = {.container = true};
  need.requirements.set_arch("x86_64");
  const auto expects_host = [&] {
    return scheduler().FindImage(need, Ok(ImageReference::Parse("base:1"))).expects_host;
  };
  AddGroup("n");
  Sync();
  AddHost("unfit", {.arch = "aarch64"});
  Detach("unfit");
  CHECK(!expects_host());
  AddHost("host");
  CHECK(!expects_host());
  Detach("host");
  CHECK(expects_host());
}

TEST_CASE_METHOD(ClusterRig, "An urgent job preempts in a cluster, for a node or for the quota") {
  const bool by_quota = GENERATE(false, true);
  AddGroup("n", {.nodes = by_quota ? 3 : 1});
  if (by_quota) AddQuota("millicpus", 4000);
  Sync();
  Teach("night0", absl::Hours(2));
  Teach("night1", absl::Hours(2));
  const RunId night =
      Submit(Copies(2, {.name = "night", .cpus = 2, .repeatable = true}), {.event = "schedule"});
  const RunId urgent = Submit({{.name = "urgent", .cpus = 2}});
  Wait(absl::Seconds(2));
  const std::string victim = PodOf("night0").told_to_stop ? "night0" : "night1";
  REQUIRE(PodOf("night0").told_to_stop != PodOf("night1").told_to_stop);
  if (GENERATE(false, true)) RestartAndAttach();
  FinishPod(victim, v1::FAILURE_KIND_CANCELLED);
  CHECK(States(urgent) == "running");
  CHECK(JobOf(night, victim).state() == v1::JOB_STATE_QUEUED);
  CHECK(ExecutionOf(night, victim).attempts(0).outcome().failure() == v1::FAILURE_KIND_PREEMPTED);
}

TEST_CASE_METHOD(ClusterRig, "Caps, drains and helpers apply to a cluster") {
  AddGroup("n", {.nodes = 3});
  Sync();
  CHECK(scheduler().fleet().capacity().millicpus == 12'000);
  Submit({{.name = "compile", .hosts = 3}});
  CHECK(pods.size() == 1);
  AddHost("host");
  CHECK(Running() == "+compile@host");

  v1::QuotaLimits limits;
  limits.set_max_millicpus(4000);
  SetQuota({v1::OWNER_KIND_REPOSITORY, "other"}, limits);
  const RunId capped = Submit(Copies(3, {.name = "a", .cpus = 2}), {.repository = "other"});
  CHECK(States(capped) == "running running queued");
  Ok(scheduler().DrainAgent(kName, "upgrade"));
  FinishPod("a0");
  CHECK_THAT(JobOf(capped, "a2").reason(), Has("k8s/n: it is draining: upgrade"));
  Ok(scheduler().ResumeAgent(kName));
  Settle();
  CHECK(States(capped) == "succeeded running running");
}

TEST_CASE_METHOD(ClusterRig, "Nodes may change their group or go, with Pods on them") {
  AddGroup("n", {.nodes = 2});
  Sync();
  Submit(Copies(2, {.name = "a", .cpus = 4}));
  const RunId run = Submit({{.name = "b", .cpus = 4}});
  cluster().mutable_groups(0)->set_name("renamed");
  Sync();
  CHECK(States(run) == "queued");
  const v1::Cluster whole = cluster();
  cluster().clear_groups();
  Sync();
  CHECK(JobOf(run, "b").reason() ==
        "no host fits (k8s: the cluster has no node that its controller may use)");
  CHECK(scheduler().fleet().capacity().millicpus == 0);
  FinishPod("a0");
  cluster() = whole;
  Sync();
  CHECK(Pods() == "a1@n1 b@n0");

  pods.clear();
  scheduler().OnDetach(kName, now());
  Ok(scheduler().RemoveAgent(kName, now()));
  CHECK(scheduler().fleet().cohorts().empty());
}

TEST_CASE("A cluster's description is cut down to its limits") {
  v1::Host host;
  v1::Cluster& cluster = *host.mutable_cluster();
  cluster.set_max_pending_pods(kMostPendingPods + 1);
  for (int index = 0; index <= kMostNodeGroups; ++index) {
    cluster.add_groups()->set_name(absl::StrCat("g", index));
  }
  for (int index = 0; index <= kMostQuotaLimits; ++index) cluster.add_quota_limits()->set_hard(-1);
  v1::NodeGroup& group = *cluster.mutable_groups(0);
  for (const char* name : {"", "a\n1", "n0"}) group.add_nodes()->set_name(name);
  for (int index = 0; index <= kMostNodes; ++index) {
    group.add_nodes()->set_name(absl::StrCat("n", index));
  }
  for (int index = 0; index <= kMostDevicesOfNode; ++index) {
    group.add_devices()->set_id(absl::StrCat(index));
  }
  BoundCluster(host);
  CHECK(cluster.groups_size() == kMostNodeGroups);
  CHECK(group.nodes_size() == kMostNodes);
  CHECK(group.devices_size() == kMostDevicesOfNode);
  CHECK(cluster.quota_limits_size() == kMostQuotaLimits);
  CHECK(cluster.quota_limits(0).hard() == 0);
  CHECK(cluster.max_pending_pods() == kMostPendingPods);
  CHECK_THAT(host.discovery_problem(), Has("leaves out 1 node group"));
  CHECK_THAT(host.discovery_problem(), Has("leaves out 4 nodes"));
}

TEST_CASE_METHOD(ClusterRig, "2,000 Pods fill 500 nodes exactly") {
  AddGroup("n", {.nodes = 500});
  Sync();
  const RunId run = Submit(Copies(2010, {.name = "a"}));
  Wait(absl::Seconds(1));
  CHECK(pods.size() == 2000);
  CHECK(most_unbound == 0);
  CHECK(Describe(kName).node_groups(0).free().millicpus() == 0);
  CHECK(Explain(run, "a2009").hosts_size() == 1);
  FinishPod("a7");
  CHECK(pods.size() == 2000);
}

}  // namespace
}  // namespace buildml::server
