// Pods that wait, and Pods that end badly.

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/cluster_rig.h"

namespace buildml::server {
namespace {

v1::Outcome NodeFault() {
  v1::Outcome outcome = Failure(v1::FAILURE_KIND_HOST_FAULT, "the runtime failed");
  outcome.set_host_finding(v1::HOST_FINDING_WORKS);
  return outcome;
}

TEST_CASE_METHOD(ClusterRig, "A cluster grows from zero by a bounded number of pending Pods") {
  AddGroup("n", {.nodes = 0, .max_nodes = 3});
  AddHost("host", {.cpus = 4});
  Sync();
  const RunId run = Submit(Copies(6, {.name = "a", .cpus = 4}));
  CHECK(Running() == "a0@host");
  CHECK(Pods() == "a1@- a2@-");
  CHECK(PodOf("a1").order.grant().pod().preferred_node().empty());
  CHECK(JobOf(run, "a1").reason() == "its Pod waits for a node: Kubernetes' reason");
  CHECK_THAT(
      Why(run, "a3"),
      Has("k8s/n: it has no node in service; it may grow, but the cluster has 2 pending Pods and "
          "its max_pending_pods is 2"));
  CHECK(Describe(kName).node_groups(0).pending_pods() == 2);
  if (GENERATE(false, true)) RestartAndAttach();

  // A new node is for the Pods that wait, although Kubernetes has yet to say so.
  AddNode("n");
  v1::AttachRequest news;
  *news.mutable_host() = host;
  scheduler().OnAgentMessage(kName, news, now());
  scheduler().Advance(now());
  CHECK(Describe(kName).jobs_size() == 2);
  Sync();
  CHECK(Pods() == "a1@n0 a2@- a3@-");
  CHECK(JobOf(run, "a1").reason().empty());
  AddNode("n");
  Sync();
  CHECK(Pods() == "a1@n0 a2@n1 a3@-");
  AddNode("n");
  Sync();
  CHECK(Pods() == "a1@n0 a2@n1 a3@n2");
  CHECK_THAT(Why(run, "a4"), Has("it has its max_nodes of 3"));
  CHECK(most_unbound == 2);
}

TEST_CASE_METHOD(ClusterRig, "The group that grows is the smallest that fits") {
  AddGroup("gpu", {.nodes = 0, .cpus = 64, .gpus = 8, .max_nodes = 5});
  AddGroup("large", {.nodes = 0, .cpus = 32, .max_nodes = 1});
  AddGroup("small", {.nodes = 0, .cpus = 4, .max_nodes = 1});
  cluster().set_max_pending_pods(10);
  Sync();
  const auto group_of = [this](const JobDef& job) {
    Submit({job});
    return PodOf(job.name).order.grant().pod().group();
  };
  CHECK(group_of({.name = "a", .cpus = 4}) == "small");
  CHECK(group_of({.name = "b", .cpus = 32}) == "large");
  CHECK(group_of({.name = "c", .gpus = 1}) == "gpu");
  const RunId run = Submit({{.name = "d"}});
  CHECK_THAT(Why(run, "d"), Has("it grows only for jobs that use its accelerators"));
  CHECK_THAT(Why(run, "d"),
             Has("k8s/small: it has no node in service; its new nodes are all spoken for"));
}

TEST_CASE_METHOD(ClusterRig, "With no pending Pods allowed, a group without nodes does not fit") {
  AddGroup("n", {.nodes = 0, .max_nodes = 3});
  cluster().set_max_pending_pods(0);
  Sync();
  CHECK_THAT(JobOf(Submit({{.name = "a"}}), "a").reason(), Has("max_pending_pods is 0"));
}

TEST_CASE("A Pod that gets no node is taken back, until the queue deadline") {
  ClusterRig rig({.queue_deadline = absl::Hours(3)});
  rig.AddGroup("large", {.nodes = 0, .cpus = 8, .max_nodes = 1});
  rig.AddGroup("small", {.nodes = 0, .max_nodes = 1});
  rig.Sync();
  const RunId run = rig.Submit({{.name = "a"}});
  rig.Wait(absl::Minutes(14));
  CHECK(rig.PodOf("a").order.grant().pod().group() == "small");
  rig.Wait(absl::Minutes(2));
  const v1::Outcome first = rig.ExecutionOf(run, "a").attempts(0).outcome();
  CHECK(first.failure() == v1::FAILURE_KIND_HANDED_BACK);
  CHECK(first.message() == "taken back, as its Pod waited 15m for a node: Kubernetes' reason");
  CHECK(rig.PodOf("a").order.grant().pod().group() == "large");
  rig.Wait(absl::Hours(2));
  CHECK(rig.States(run) == "running");
  rig.Wait(absl::Hours(1));
  CHECK(rig.JobOf(run, "a").failure() == v1::FAILURE_KIND_QUEUE_DEADLINE);
  CHECK_THAT(rig.JobOf(run, "a").reason(), Has("Kubernetes' reason"));
  CHECK(rig.pods.empty());
  CHECK(rig.scheduler().NextWake() == absl::InfiniteFuture());
}

TEST_CASE("Time in the queue does not count as a wait for a node") {
  ClusterRig rig({.queue_deadline = absl::Hours(3)});
  rig.AddGroup("n", {.nodes = 0, .max_nodes = 1});
  rig.AddQuota("millicpus", 4000);
  rig.Sync();
  const RunId run = rig.Submit({{.name = "a"}});
  rig.cluster().mutable_quota_limits(0)->set_used_by_others(4000);
  rig.Sync();
  rig.Wait(absl::Hours(4));
  REQUIRE(rig.States(run) == "queued");
  rig.cluster().mutable_quota_limits(0)->set_used_by_others(0);
  rig.Sync();
  rig.Wait(absl::Minutes(20));
  CHECK(rig.States(run) == "running");
  CHECK(rig.ExecutionOf(run, "a").attempts_size() == 3);
}

TEST_CASE_METHOD(ClusterRig, "A group that gets no nodes does not keep another from growing") {
  AddGroup("cpu", {.nodes = 0, .max_nodes = 1});
  AddGroup("gpu", {.nodes = 0, .gpus = 1, .max_nodes = 10});
  Sync();
  const RunId gpus = Submit(Copies(4, {.name = "g", .gpus = 1}));
  const RunId cpu = Submit({{.name = "c"}});
  CHECK(States(cpu) == "queued");
  Wait(absl::Minutes(16));
  CHECK(PodOf("c").order.grant().pod().group() == "cpu");
  AddNode("cpu");
  Sync();
  CHECK(Unbound() == 1);
  CHECK_THAT(Why(gpus, "g3"), Has("so it gets only half of max_pending_pods"));
  AddNode("gpu");
  Sync();
  CHECK(Unbound() == 2);
}

TEST_CASE_METHOD(ClusterRig, "The job of a pending Pod moves to a host that comes free") {
  AddGroup("n", {.nodes = 0, .max_nodes = 3});
  AddHost("host");
  Sync();
  const RunId run = Submit(Copies(3, {.name = "a"}));
  Finish("a0");
  Wait(absl::Seconds(50));
  CHECK(Running().empty());
  Wait(absl::Seconds(20));
  CHECK(Running() == "a1@host");
  CHECK(Pods() == "a2@-");
  CHECK_THAT(ExecutionOf(run, "a1").attempts(0).outcome().message(), Has("host had room"));
  CHECK(ExecutionOf(run, "a2").attempts_size() == 1);
}

TEST_CASE_METHOD(ClusterRig, "Nodes that other namespaces have filled get few Pods") {
  AddGroup("n", {.nodes = 40});
  for (int node = 0; node < 40; ++node) hidden_cpus[absl::StrCat("n", node)] = 3;
  Sync();
  const RunId run = Submit(Copies(50, {.name = "a", .cpus = 2}));
  CHECK(Unbound() == ClusterGroup::kFirstWindow);
  CHECK_THAT(Why(run, "a49"),
             Has("its nodes seem free, but Kubernetes finds none for a Pod of this"));
  Wait(absl::Seconds(40));
  CHECK(Pods() == "a0@- a1@-");
  CHECK_THAT(JobOf(run, "a2").reason(), Has("the cluster had more than its max_pending_pods"));
  Wait(absl::Minutes(10));
  CHECK(ExecutionOf(run, "a2").attempts_size() == 1);

  // Smaller jobs still fit, and a host is better than a node that only seems free.
  CHECK(States(Submit(Copies(3, {.name = "small"}))) == "running running running");
  CHECK(Unbound() == 2);
  AddHost("host", {.cpus = 2});
  CHECK(Running() == "a2@host");

  hidden_cpus.clear();
  Sync();
  CHECK(pods.size() == 52);
  CHECK(Unbound() == 0);
}

TEST_CASE_METHOD(ClusterRig, "A group's Pods start at a pace that rises as they are bound") {
  AddGroup("n", {.nodes = 100, .cpus = 8});
  Sync();
  Submit(Copies(200, {.name = "a"}));
  Wait(absl::Seconds(1));
  const bool is_later = GENERATE(false, true);
  if (is_later) Wait(ClusterGroup::kWindowLife);
  held_by = v1::POD_WAIT_ADMISSION;
  Submit(Copies(200, {.name = "b"}));
  Wait(absl::Seconds(1));
  CHECK(Unbound() == (is_later ? ClusterGroup::kFirstWindow : ClusterGroup::kLargestWindow));
  Wait(absl::Seconds(40));
  CHECK(Unbound() == 2);
}

TEST_CASE_METHOD(ClusterRig, "The one Pod that shows a group to be full is left waiting") {
  AddGroup("n", {.nodes = 2});
  hidden_cpus = {{"n0", 4}, {"n1", 4}};
  cluster().set_max_pending_pods(0);
  Sync();
  Submit({{.name = "large", .cpus = 3}});
  const RunId run = Submit(Copies(3, {.name = "small"}));
  Wait(absl::Minutes(10));
  CHECK(Pods() == "large@- small0@-");
  CHECK(ExecutionOf(run, "small0").attempts_size() == 1);
}

TEST_CASE_METHOD(ClusterRig, "Of ever smaller unschedulable Pods, only the smallest must stay") {
  AddGroup("n", {.nodes = 4});
  hidden_cpus = {{"n0", 4}, {"n1", 4}, {"n2", 4}, {"n3", 4}};
  cluster().set_max_pending_pods(1);
  Sync();
  for (int cpus = 4; cpus > 0; --cpus) Submit({{.name = absl::StrCat("c", cpus), .cpus = cpus}});
  REQUIRE(Unbound() == 4);
  Wait(absl::Minutes(10));
  CHECK(Pods() == "c1@- c4@-");
}

TEST_CASE_METHOD(ClusterRig, "A Pod is not taken back only to be made again") {
  AddGroup("n", {.nodes = 2});
  cluster().set_max_pending_pods(1);
  SECTION("beside an unschedulable Pod that avoids its node") {
    Sync();
    Submit({{.name = "older"}});
    hidden_cpus = {{"n0", 4}, {"n1", 4}};
    KillPod("older", NodeFault());
    REQUIRE(PodOf("older").order.grant().pod().avoided_nodes_size() == 1);
  }
  SECTION("at Kueue's gate, beside a Pod that waits for a new node") {
    AddGroup("new", {.nodes = 0, .cpus = 8, .max_nodes = 1});
    held_by = v1::POD_WAIT_ADMISSION;
    unheld_group = "new";
    Sync();
    Submit({{.name = "older", .cpus = 8}});
  }
  const RunId run = Submit({{.name = "younger"}});
  Wait(absl::Minutes(10));
  CHECK(Pods() == "older@- younger@-");
  CHECK(ExecutionOf(run, "younger").attempts_size() == 1);
}

TEST_CASE_METHOD(ClusterRig, "Pods that Kueue or the API server holds up are bounded too") {
  AddGroup("n", {.nodes = 10});
  held_by = GENERATE(v1::POD_WAIT_ADMISSION, v1::POD_WAIT_CREATION);
  Sync();
  const RunId run = Submit(Copies(20, {.name = "a"}));
  Wait(absl::Minutes(5));
  CHECK(pods.size() == 2);
  CHECK_THAT(JobOf(run, "a0").reason(), Has("its Pod waits to be "));
  CHECK_THAT(Why(run, "a19"), Has("2 pending Pods, and gets no more until"));
  held_by = v1::POD_WAIT_UNSPECIFIED;
  Sync();
  CHECK(pods.size() == 20);
}

TEST_CASE_METHOD(ClusterRig, "A Pod whose containers never start is tried on another node") {
  AddGroup("n", {.nodes = 2});
  pulls_slowly = true;
  Sync();
  const RunId run = Submit({{.name = "a"}});
  CHECK(JobOf(run, "a").reason() == "its Pod waits for its containers on n0: Kubernetes' reason");
  Wait(absl::Minutes(59));
  CHECK(Pods() == "a@n0");
  Wait(absl::Minutes(2));
  CHECK(Pods() == "a@n1");
}

TEST_CASE_METHOD(ClusterRig, "A fault counts against a node, and never against its cluster") {
  AddGroup("n", {.nodes = 2, .cpus = 1});
  Sync();
  for (int round = 0; round < 3; ++round) {
    // The other node is busy, so the job starts on the bad one.
    cluster().mutable_groups(0)->mutable_nodes(1)->set_pods(0);
    ignores_preference = false;
    Sync();
    const RunId run = Submit({{.name = "a"}});
    REQUIRE(Pods() == "a@n0");
    KillPod("a", NodeFault());
    CHECK(pods.empty());
    cluster().mutable_groups(0)->mutable_nodes(1)->clear_pods();
    ignores_preference = true;
    Sync();
    REQUIRE(Pods() == "a@n1");
    CHECK(PodOf("a").order.grant().pod().avoided_nodes(0) == "n0");
    FinishPod("a");
    CHECK(States(run) == "succeeded");
  }
  CHECK(Describe(kName).state() == v1::AGENT_STATE_READY);
  CHECK_THAT(Describe(kName).node_groups(0).problems(0), Has("n0: it is suspended after 3 jobs"));
  Submit(Copies(2, {.name = "b"}));
  CHECK(Pods() == "b0@n1");
  CHECK(PodOf("b0").order.grant().pod().avoided_nodes(0) == "n0");
  if (GENERATE(false, true)) {
    Ok(scheduler().ResumeAgent(kName));
    Settle();
  } else {
    Wait(absl::Minutes(1));
  }
  CHECK(Pods() == "b0@n1 b1@n0");
}

TEST_CASE_METHOD(ClusterRig, "A cluster's only node gets the retry after a fault") {
  AddGroup("n");
  Sync();
  Submit({{.name = "a"}});
  KillPod("a", NodeFault());
  CHECK(Pods() == "a@n0");
}

TEST_CASE_METHOD(ClusterRig, "A Pod that the cluster refuses is not tried on its other nodes") {
  AddGroup("n", {.nodes = 5});
  held_by = v1::POD_WAIT_CREATION;
  Sync();
  const RunId run = Submit({{.name = "a"}});
  const bool has_host = GENERATE(false, true);
  if (has_host) AddHost("host");
  v1::Outcome refusal = Failure(v1::FAILURE_KIND_SETUP, "violates PodSecurity");
  refusal.set_host_finding(v1::HOST_FINDING_REFUSES_JOB);
  KillPod("a", refusal);
  CHECK(pods.empty());
  CHECK(States(run) == (has_host ? "running" : "failed"));
}

TEST_CASE_METHOD(ClusterRig, "A drain hands back only a job that is safe to repeat") {
  AddGroup("n", {.nodes = 2});
  Sync();
  const bool repeatable = GENERATE(false, true);
  const RunId run = Submit({{.name = "a", .repeatable = repeatable}});
  PodOf("a").status.set_disruption("EvictionByEvictionAPI");
  ReportPod("a");
  if (!repeatable) {
    CHECK(ExecutionOf(run, "a").attempts_size() == 1);
    KillPod("a", Failure(v1::FAILURE_KIND_AGENT_LOST, "evicted"));
  }
  REQUIRE(ExecutionOf(run, "a").attempts_size() == 2);
  CHECK(ExecutionOf(run, "a").attempts(0).outcome().failure() ==
        (repeatable ? v1::FAILURE_KIND_HANDED_BACK : v1::FAILURE_KIND_AGENT_LOST));
}

TEST_CASE_METHOD(ClusterRig, "Eight Pods that never start cost no retry") {
  AddGroup("n", {.nodes = 20});
  // A Pod that is deleted again and again has no node, and must not be tried for ever either.
  const bool has_node = GENERATE(false, true);
  pulls_slowly = true;
  if (!has_node) held_by = v1::POD_WAIT_ADMISSION;
  Sync();
  const RunId run = Submit({{.name = "a"}});
  std::set<std::string> nodes;
  for (int attempt = 0; attempt < 8 + 3; ++attempt) {
    nodes.insert(PodOf("a").status.node());
    PodOf("a").status.set_never_started(true);
    KillPod("a", Failure(v1::FAILURE_KIND_AGENT_LOST, "UnexpectedAdmissionError"));
  }
  CHECK(nodes.size() == (has_node ? 11 : 1));
  CHECK(JobOf(run, "a").failure() == v1::FAILURE_KIND_AGENT_LOST);
}

}  // namespace
}  // namespace buildml::server
