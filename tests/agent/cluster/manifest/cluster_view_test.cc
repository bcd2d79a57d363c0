#include "agent/cluster/manifest/cluster_view.h"

#include "absl/strings/str_cat.h"
#include "tests/agent/cluster/manifest/pool.h"

namespace buildml::agent {
namespace {

Json WithTaint(Json node, const std::string& key, const std::string& effect = "NoSchedule") {
  node["spec"]["taints"].push_back({{"key", key}, {"value", "yes"}, {"effect", effect}});
  return node;
}

Json NodeWithGpus(const std::string& major, const std::string& driver, LabelMap labels = {}) {
  labels.insert({{"nvidia.com/gpu.product", "Test-GPU"},
                 {"nvidia.com/gpu.compute.major", major},
                 {"nvidia.com/gpu.memory", major + "000"},
                 {"nvidia.com/cuda.driver-version.full", driver}});
  return TestNode(labels, {{"nvidia.com/gpu", "2"}});
}

TEST_CASE("nodes that are alike form a group, whose name does not depend on the others") {
  TestPool pool("node_labels: [rack]");
  pool.Add("a", TestNode({{"kubernetes.io/hostname", "a"}}));
  const std::string name = pool.GroupOf("a").name();
  pool.Add("b", TestNode({{"kubernetes.io/hostname", "b"}}, {{"cpu", "64"}}));
  pool.Add("arm", TestNode({{kArchLabel, "arm64"}}));
  pool.Add("racked", TestNode({{"rack", "b4"}}));
  pool.Add("old", NodeWithGpus("9", "550.1"));
  pool.Add("new", NodeWithGpus("9", "580.1"));
  pool.Add("windows", TestNode({{kOsLabel, "windows"}}));
  pool.Add("mainframe", TestNode({{kArchLabel, "s390x"}}));
  CHECK(pool.Describe().groups_size() == 5);
  CHECK(pool.GroupOf("b").name() == name);
  CHECK(pool.GroupOf("a").millicpus() == 63'750);
  CHECK(pool.GroupOf("arm").arch() == "aarch64");
  CHECK(pool.GroupOf("racked").labels().at("rack") == "b4");
  const v1::NodeGroup gpus = pool.GroupOf("new");
  CHECK_THAT(gpus.name(), Has("x86_64-test-gpu-"));
  REQUIRE(gpus.devices_size() == 2);
  CHECK(gpus.devices(0).id() != gpus.devices(1).id());
  CHECK(gpus.devices(1).driver_version() == "580.1");
}

TEST_CASE("a node's heartbeat and its other labels change no fact") {
  Json node = TestNode();
  const NodeFacts before = ReadNode(node, {});
  node["metadata"]["labels"]["nvidia.com/gfd.timestamp"] = "1";
  node["status"]["conditions"][0]["lastHeartbeatTime"] = "2030-01-01T00:00:00Z";
  CHECK(ReadNode(node, {}) == before);
}

TEST_CASE("only the nodes that the template selects count") {
  TestPool pool("", R"(
spec:
  nodeSelector: {team: ml}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: age, operator: Lt, values: [3]}, {key: spot, operator: DoesNotExist}]
          - matchFields: [{key: metadata.name, operator: In, values: [named]}]
          - {}
)");
  pool.Add("young", TestNode({{"team", "ml"}, {"age", "2"}}));
  pool.Add("named", TestNode({{"team", "ml"}}));
  pool.Add("old", TestNode({{"team", "ml"}, {"age", "10"}}));
  pool.Add("spot", TestNode({{"team", "ml"}, {"age", "2"}, {"spot", ""}}));
  pool.Add("theirs", TestNode({{"team", "web"}, {"age", "2"}}));
  const v1::Cluster cluster = pool.Describe();
  REQUIRE(cluster.groups_size() == 1);
  REQUIRE(cluster.groups(0).nodes_size() == 2);
  CHECK(cluster.groups(0).nodes(0).name() == "named");
  CHECK(cluster.groups(0).nodes(1).name() == "young");
}

TEST_CASE("a node says why it takes no Pod") {
  TestPool pool("", R"(
spec:
  tolerations:
    - {key: builds, value: yes}
    - {key: brief, operator: Exists, tolerationSeconds: 60}
    - {key: other, value: no}
)");
  const auto problem_of = [&pool](const Json& node) {
    pool.Add("a", node);
    return pool.GroupOf("a").nodes(0).problem();
  };
  CHECK(problem_of(WithTaint(TestNode(), "builds", "NoExecute")).empty());
  CHECK(problem_of(WithTaint(TestNode(), "any", "PreferNoSchedule")).empty());
  CHECK_THAT(problem_of(WithTaint(TestNode(), "other")), Has("its taint other=yes:NoSchedule"));
  CHECK_THAT(problem_of(WithTaint(TestNode(), "brief", "NoExecute")), Has("brief"));
  CHECK_THAT(problem_of(WithTaint(TestNode(), "nvidia.com/gpu")), Has("nvidia.com/gpu"));
  Json node = TestNode();
  node["status"]["conditions"][0].update({{"status", "Unknown"}, {"reason", "NodeStatusUnknown"}});
  CHECK(problem_of(node) == "it is not ready (NodeStatusUnknown)");
  node["spec"]["unschedulable"] = true;
  CHECK(problem_of(node) == "it is cordoned");

  CHECK(problem_of(WithTaint(NodeWithGpus("9", "580"), "nvidia.com/gpu")).empty());
  CHECK(pool.GroupOf("a").accelerator_jobs_only());
  const auto tpu_node = [](const char* topology) {
    return TestNode({{"cloud.google.com/gke-tpu-topology", topology}}, {{"google.com/tpu", "4"}});
  };
  CHECK(problem_of(tpu_node("2x2x1")).empty());
  CHECK(pool.GroupOf("a").all_devices_at_once());
  CHECK_FALSE(pool.GroupOf("a").accelerator_jobs_only());
  CHECK_THAT(problem_of(tpu_node("2x4")), Has("a slice of several nodes"));
}

TEST_CASE("a node's room is less its reserve and the namespace's other Pods") {
  TestPool pool("reserved: {cpus: 1, memory: 0, disk: 10G}");
  Json node = NodeWithGpus("9", "580");
  node["status"]["allocatable"]["nvidia.com/gpu"] = "1";
  pool.Add("a", node);
  Json pod = Json::parse(R"({"spec": {"nodeName": "a", "overhead": {"memory": "1Gi"},
    "initContainers": [
      {"restartPolicy": "Always", "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}},
      {"resources": {"requests": {"cpu": "3", "memory": "1Gi"}}}],
    "containers": [{"resources": {"requests": {"cpu": "1", "memory": "4Gi"}}}]}})");
  pool.facts.other_pods["running"] = ReadOtherPod(pod);
  pod["status"]["phase"] = "Succeeded";
  pool.facts.other_pods["ended"] = ReadOtherPod(pod);
  const v1::NodeGroup group = pool.GroupOf("a");
  const v1::PodResources& room = group.nodes(0).room();
  CHECK(room.millicpus() == 3500);
  CHECK(room.memory_bytes() == GiB(26).count());
  CHECK(room.disk_bytes() == GiB(90).count());
  CHECK(room.devices().at("nvidia.com/gpu") == 1);
  CHECK(group.nodes(0).pods() == 109);
  CHECK(group.devices_size() == 2);
}

TEST_CASE("a declared group has its shape with no node, and then what all its nodes have") {
  TestPool pool(R"(
node_groups:
  - name: gpus
    selector: {pool: gpus}
    arch: amd64
    max_nodes: 4
    cpus: 8
    memory: 32G
    labels: {tier: fast}
    devices: [{kind: cuda, count: 2}]
  - name: l4
    selector: {cloud.google.com/gke-accelerator: nvidia-l4}
    arch: x86_64
    devices: [{kind: cuda, driver: "580.1"}]
)");
  const v1::Cluster empty = pool.Describe();
  REQUIRE(empty.groups_size() == 2);
  CHECK(empty.groups(0).max_nodes() == 4);
  CHECK(empty.groups(0).millicpus() == 7750);
  CHECK(empty.groups(0).devices_size() == 2);
  CHECK(empty.groups(0).labels().at("tier") == "fast");
  CHECK(empty.groups(1).devices(0).arch() == "sm_89");
  CHECK(empty.groups(1).devices(0).driver_version() == "580.1");

  pool.Add("starting", WithTaint(TestNode({{"pool", "gpus"}}), "nvidia.com/gpu"));
  pool.Add("a", NodeWithGpus("9", "580.1", {{"pool", "gpus"}}));
  v1::NodeGroup group = pool.GroupOf("starting");
  CHECK(group.name() == "gpus");
  CHECK(group.devices(0).arch() == "sm_90");
  CHECK(group.nodes(1).room().devices().at("nvidia.com/gpu") == 0);
  pool.Add("b", NodeWithGpus("8", "99.1", {{"pool", "gpus"}}));
  pool.Add("c", NodeWithGpus("9", "580.1", {{"pool", "gpus"}}));
  group = pool.GroupOf("b");
  CHECK(group.devices(0).arch().empty());
  CHECK(group.devices(0).memory_bytes() == MiB(8000).count());
  CHECK(group.devices(0).driver_version() == "99.1");
}

TEST_CASE("the quotas that count the pool's Pods become limits") {
  TestPool pool("", "spec: {priorityClassName: builds}");
  pool.Add("a", NodeWithGpus("9", "580"));
  const auto add_quota = [&pool](const std::string& name, const char* spec) {
    pool.facts.quotas[name] = ReadQuota({{"spec", Json::parse(spec)}});
  };
  add_quota("all", R"({"hard": {"cpu": "10", "limits.memory": "1Ki", "count/pods": "9", "pods": "8",
    "requests.nvidia.com/gpu": "4", "nvidia.com/gpu": "1", "requests.storage": "1"}})");
  add_quota("ours", R"({"hard": {"pods": "3"}, "scopeSelector": {"matchExpressions":
    [{"scopeName": "PriorityClass", "operator": "In", "values": ["builds"]}]}})");
  add_quota("short", R"({"hard": {"pods": "0"}, "scopes": ["Terminating"]})");
  add_quota("small", R"({"hard": {"pods": "0"}, "scopes": ["BestEffort"]})");
  Json pod = Json::parse(R"({"spec": {"containers": [{"resources":
    {"requests": {"cpu": "1", "memory": "1"}, "limits": {"cpu": "2", "memory": "5"}}}]}})");
  pool.facts.other_pods["pending"] = ReadOtherPod(pod);
  pod["status"]["phase"] = "Failed";
  pool.facts.other_pods["ended"] = ReadOtherPod(pod);

  const v1::Cluster cluster = pool.Describe();
  std::string words;
  for (const v1::QuotaLimit& limit : cluster.quota_limits()) {
    absl::StrAppend(&words, limit.quota(), " ", limit.key(), " ", limit.resource(), " ",
                    limit.used_by_others(), "/", limit.hard(), "\n");
  }
  CHECK(words ==
        "all count/pods pods 2/9\n"
        "all cpu millicpus 1000/10000\n"
        "all limits.memory memory_bytes 5/1024\n"
        "all pods pods 1/8\n"
        "all requests.nvidia.com/gpu nvidia.com/gpu 0/4\n"
        "ours pods pods 0/3\n");
  CHECK(cluster.pod_overhead().millicpus() == 100);
  CHECK(cluster.pod_overhead().memory_bytes() == GiB(1).count());
}

TEST_CASE("sidecars count as overhead, and LimitRanges bound the largest job") {
  TestPool pool("", "spec: {initContainers: [{name: proxy, restartPolicy: Always}]}");
  CHECK(pool.Describe().default_memory_bytes() == GiB(2).count());
  CHECK(pool.Describe().largest_grant().millicpus() == 0);
  pool.facts.limit_ranges["a"] = ReadLimitRange(Json::parse(R"({"spec": {"limits": [
    {"type": "Container", "max": {"memory": "8Gi"}, "default": {"cpu": "1", "memory": "4Gi"},
     "defaultRequest": {"cpu": "200m"}},
    {"type": "Pod", "max": {"cpu": "4"}},
    {"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}]}})"));
  const v1::Cluster cluster = pool.Describe();
  CHECK(cluster.pod_overhead().millicpus() == 300);
  CHECK(cluster.largest_grant().millicpus() == 2500);
  CHECK(cluster.largest_grant().memory_bytes() == GiB(8).count());
  CHECK(cluster.default_memory_bytes() == GiB(4).count());
}

}  // namespace
}  // namespace buildml::agent
