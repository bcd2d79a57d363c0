#include "agent/cluster/manifest/pod.h"

#include "agent/cluster/manifest/json_items.h"
#include "common/api/pod_support.h"
#include "tests/agent/cluster/manifest/pool.h"

namespace buildml::agent {
namespace {

// A pool with one node, and an order for it.
struct PodFixture : TestPool {
  explicit PodFixture(const std::string& text = "", const std::string& pod_template = "")
      : TestPool(text, pod_template) {
    Add("plain", TestNode());
    order.set_attempt_id(std::string(32, 'a'));
    spec.set_repository("kernels");
    spec.set_scope("protected");
    spec.mutable_image()->set_pinned_reference("registry.example/builder@sha256:0");
    grant.set_millicpus(2000);
    grant.set_memory_bytes(GiB(2).count());
    grant.mutable_pod()->set_group(GroupOf("plain").name());
  }

  absl::StatusOr<Json> TryMake(const std::set<std::string>& in_use = {}) const {
    return MakePod(settings, DescribeCluster(settings, facts), order,
                   ChooseCacheCopies(settings, spec, in_use));
  }
  Json Spec() const { return Ok(TryMake())["spec"]; }
  Json Agent() const { return Spec()["containers"][0]; }
  Json Job() const { return Spec()["containers"][1]; }
  Json JobMountAt(const std::string& path) const {
    const Json job = Job();
    for (const Json& mount : job["volumeMounts"]) {
      if (mount["mountPath"] == path) return mount;
    }
    return nullptr;
  }

  v1::Assignment order;
  v1::JobSpec& spec = *order.mutable_spec();
  v1::ContainerSettings& container = *spec.mutable_container();
  v1::Grant& grant = *order.mutable_grant();
};

TEST_CASE("by default a Pod has no token, and only its agent has the credential") {
  PodFixture test;
  test.order.set_pod_credential("PRIVATE");
  test.spec.set_script("PRIVATE");
  (*test.spec.mutable_env())["A"] = "PRIVATE";
  (*test.order.mutable_secrets())["A"] = "PRIVATE";
  Json pod = Ok(test.TryMake());
  CHECK_THAT(pod.dump(), !Has("PRIVATE"));
  CHECK(pod["spec"]["automountServiceAccountToken"] == false);
  CHECK(pod["spec"]["restartPolicy"] == "Never");
  CHECK(NamedItem(pod["spec"]["volumes"], "buildml-credential")["secret"]["secretName"] ==
        pod["metadata"]["name"]);
  CHECK_THAT(test.Agent().dump(), Has("buildml-credential"));
  CHECK_THAT(test.Job().dump(), !Has("buildml-credential"));
  CHECK(test.Job()["securityContext"] == Json::parse(R"({"capabilities": {"drop": ["NET_RAW"]}})"));
  CHECK(NamedItem(test.Job()["env"], "NVIDIA_VISIBLE_DEVICES")["value"] == "void");
  CHECK(test.Job()["workingDir"] == "/");
}

TEST_CASE("a bake job's container is an unprivileged BuildKit that sees one folder") {
  PodFixture without;
  without.spec.mutable_bake();
  CHECK(!DescribeCluster(without.settings, without.facts).host.can_bake());
  CHECK_THAT(ErrorOf(without.TryMake()), Has("no buildkit_image"));

  PodFixture test("buildkit_image: registry.example/buildkit:rootless");
  test.spec.clear_image();
  test.spec.mutable_bake();
  test.spec.add_secrets()->set_file("key.json");
  CHECK(DescribeCluster(test.settings, test.facts).host.can_bake());
  Json job = test.Job();
  CHECK(job["image"] == "registry.example/buildkit:rootless");
  CHECK(job["resources"]["requests"] == PodFixture().Job()["resources"]["requests"]);
  CHECK(job["securityContext"]["runAsUser"] == 1000);
  CHECK(!job["securityContext"].contains("privileged"));
  CHECK_THAT(job["command"].dump(), Has("kill $$$$"));
  CHECK(test.JobMountAt("/buildml/buildkit")["subPath"] == "shared/buildkit");
  // The other is /dev/shm.
  CHECK(job["volumeMounts"].size() == 2);
}

TEST_CASE("a Pod is labelled for the network filter that a host would give its job") {
  PodFixture test;
  for (const auto& [scope, label] : LabelMap{{"protected", "open"},
                                             {"user:admin", "open"},
                                             {"tree:ci", "filtered"},
                                             {"fork:1", "filtered"},
                                             {"refs/heads/protected", "filtered"}}) {
    test.spec.set_scope(scope);
    CHECK(Ok(test.TryMake())["metadata"]["labels"][kNetworkLabel] == label);
  }
}

TEST_CASE("a grant becomes requests and limits") {
  PodFixture test(
      "", "spec: {containers: [{name: agent, resources: {limits: {ephemeral-storage: 1Gi}}}]}");
  CHECK(test.Job()["resources"] == Json::parse(R"({"limits": {"cpu": "2000m"},
    "requests": {"cpu": "2000m", "memory": "2Gi", "ephemeral-storage": "0"}})"));
  CHECK(test.Agent()["resources"]["limits"].empty());
  CHECK_FALSE(NamedItem(test.Spec()["volumes"], "buildml-shm")["emptyDir"].contains("sizeLimit"));

  test.grant.set_memory_limit_bytes(GiB(2).count());
  test.grant.set_disk_bytes(GiB(5).count());
  CHECK(test.Job()["resources"]["limits"] == test.Job()["resources"]["requests"]);
  CHECK(test.Agent()["resources"]["limits"]["ephemeral-storage"] == "1Gi");
  CHECK(test.Agent()["resources"]["requests"]["ephemeral-storage"] == "0");
  CHECK(NamedItem(test.Spec()["volumes"], "buildml-shm")["emptyDir"]["sizeLimit"] == "2Gi");
  test.container.set_shm_bytes(MiB(1).count());
  CHECK(NamedItem(test.Spec()["volumes"], "buildml-shm")["emptyDir"]["sizeLimit"] == "1Mi");
}

TEST_CASE("a Pod keeps within the namespace's LimitRanges") {
  PodFixture test;
  test.facts.limit_ranges["a"] = ReadLimitRange(Json::parse(R"({"spec": {"limits": [
    {"type": "Container", "min": {"cpu": "3"}, "default": {"ephemeral-storage": "4Gi"},
     "maxLimitRequestRatio": {"memory": "2"}},
    {"type": "Pod", "min": {"memory": "3Gi"}}]}})"));
  CHECK(test.Agent()["resources"]["requests"] ==
        Json{{"cpu", "3000m"}, {"memory", "512Mi"}, {"ephemeral-storage", "0"}});
  CHECK(test.Job()["resources"]["limits"] ==
        Json{{"cpu", "3000m"}, {"memory", "2560Mi"}, {"ephemeral-storage", "4Gi"}});
}

TEST_CASE("a Pod goes to its group's nodes, within the template's") {
  PodFixture test("", R"(
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: NotIn, values: [a]}]
          - matchExpressions: [{key: spare, operator: Exists}]
          - matchExpressions: []
)");
  const Json gpu = TestNode({{"nvidia.com/gpu.product", "A100"}}, {{"nvidia.com/mig-1g.5gb", "7"}});
  test.Add("gpu", gpu);
  test.grant.mutable_pod()->add_avoided_nodes("broken");
  test.grant.mutable_pod()->set_preferred_node("plain");
  const LabelMap plain = ReadLabelMap(TestNode({{"spare", ""}})["metadata"]["labels"]);
  const LabelMap with_gpu = ReadLabelMap(gpu["metadata"]["labels"]);
  CHECK(SelectsNode(test.Spec(), "plain", plain));
  CHECK_FALSE(SelectsNode(test.Spec(), "broken", plain));
  CHECK_FALSE(
      SelectsNode(test.Spec(), "a", ReadLabelMap(TestNode({{"zone", "a"}})["metadata"]["labels"])));
  CHECK_FALSE(SelectsNode(test.Spec(), "gpu", with_gpu));
  CHECK_THAT(test.Spec()["affinity"]["nodeAffinity"][kPreferredAffinity].dump(),
             Has("[\"plain\"]"));
  const Taint taint = {"nvidia.com/gpu", "present", "NoSchedule"};
  CHECK_FALSE(Tolerates(test.Spec(), taint));

  test.grant.mutable_pod()->set_group(test.GroupOf("gpu").name());
  test.grant.mutable_pod()->set_device_resource("nvidia.com/mig-1g.5gb");
  test.grant.add_device_ids("any");
  CHECK(SelectsNode(test.Spec(), "gpu", with_gpu));
  CHECK_FALSE(SelectsNode(test.Spec(), "plain", plain));
  CHECK(Tolerates(test.Spec(), taint));
  CHECK(test.Job()["resources"]["limits"]["nvidia.com/mig-1g.5gb"] == "1");
  CHECK_FALSE(test.Job().contains("env"));

  test.facts.nodes.erase("gpu");
  CHECK(absl::IsNotFound(test.TryMake().status()));
}

TEST_CASE("a Pod keeps off the nodes of a declared group that comes before its own") {
  PodFixture test(R"(
node_groups:
  - {name: old, arch: amd64, selector: {pool: gpus, model: t4}}
  - {name: new, arch: amd64, selector: {pool: gpus}}
)");
  const auto selects = [&test](const LabelMap& labels) {
    return SelectsNode(test.Spec(), "a", ReadLabelMap(TestNode(labels)["metadata"]["labels"]));
  };
  CHECK(selects({{"model", "t4"}}));
  CHECK_FALSE(selects({{"pool", "gpus"}}));
  test.grant.mutable_pod()->set_group("new");
  CHECK(selects({{"pool", "gpus"}, {"model", "h100"}}));
  CHECK_FALSE(selects({{"pool", "gpus"}, {"model", "t4"}}));
  test.grant.mutable_pod()->set_group("old");
  CHECK(selects({{"pool", "gpus"}, {"model", "t4"}}));
}

TEST_CASE("an Arm node with GKE's taint takes jobs for Arm") {
  PodFixture test;
  Json node = TestNode({{kArchLabel, "arm64"}});
  node["spec"]["taints"] =
      Json::parse(R"([{"key": "kubernetes.io/arch", "value": "arm64", "effect": "NoSchedule"}])");
  test.Add("arm", node);
  CHECK(test.GroupOf("arm").nodes(0).problem().empty());
  CHECK_FALSE(Tolerates(test.Spec(), ArmTaint()));
  test.grant.mutable_pod()->set_group(test.GroupOf("arm").name());
  CHECK(Tolerates(test.Spec(), ArmTaint()));
}

TEST_CASE("a Pod keeps what its template says") {
  PodFixture test("pod_server: a$(HOME):1", R"(
metadata:
  labels: {kueue.x-k8s.io/queue-name: builds}
  annotations: {karpenter.sh/do-not-disrupt: false}
spec:
  serviceAccountName: builder
  automountServiceAccountToken: true
  volumes: [{name: shm, emptyDir: {}}, {name: unused, emptyDir: {}}]
  containers:
    - name: job
      env: [{name: PROXY, value: $(HOST)}]
      resources: {limits: {rdma/hca: 1}}
      volumeMounts: [{name: shm, mountPath: /dev/shm}]
)");
  Json pod = Ok(test.TryMake());
  CHECK(pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "builds");
  CHECK(pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "false");
  CHECK(pod["spec"]["serviceAccountName"] == "builder");
  CHECK(pod["spec"]["automountServiceAccountToken"] == true);
  CHECK(NamedItem(pod["spec"]["volumes"], "unused").is_null());
  CHECK(NamedItem(test.Job()["env"], "PROXY")["value"] == "$(HOST)");
  CHECK(test.Job()["resources"]["limits"]["rdma/hca"] == "1");
  CHECK(test.JobMountAt("/dev/shm")["name"] == "shm");
  CHECK_THAT(test.Agent()["command"].dump(), Has("a$$(HOME):1"));
}

TEST_CASE("what cannot work in a Pod is refused by name") {
  using Change = void (*)(v1::JobSpec&);
  const std::map<std::string, Change> changes = {
      {"without \"image\"", [](v1::JobSpec& spec) { spec.clear_image(); }},
      {"local image", [](v1::JobSpec& spec) { spec.mutable_image()->clear_pinned_reference(); }},
      {"engine: true", [](v1::JobSpec& spec) { spec.set_engine(true); }},
      {"commit_image", [](v1::JobSpec& spec) { spec.mutable_commit_image(); }},
      {"\"bake\" with \"compile\"",
       [](v1::JobSpec& spec) {
         spec.mutable_bake();
         spec.mutable_compile();
       }},
      {"container.privileged",
       [](v1::JobSpec& spec) { spec.mutable_container()->set_privileged(true); }},
      {"network \"host\"",
       [](v1::JobSpec& spec) { spec.mutable_container()->set_network("host"); }},
      {"network \"none\"",
       [](v1::JobSpec& spec) { spec.mutable_container()->set_network("none"); }},
      {"container.ipc", [](v1::JobSpec& spec) { spec.mutable_container()->set_host_ipc(true); }},
      {"container.devices",
       [](v1::JobSpec& spec) { spec.mutable_container()->add_devices("/dev/kfd"); }},
      {"container.groups", [](v1::JobSpec& spec) { spec.mutable_container()->add_groups("0"); }},
      {"NET_RAW", [](v1::JobSpec& spec) { spec.mutable_container()->add_capabilities("NET_RAW"); }},
  };
  for (const auto& [name, change] : changes) {
    PodFixture test;
    test.container.set_network("bridge");
    CHECK(WhyNotInPod(test.spec).empty());
    change(test.spec);
    CHECK_THAT(WhyNotInPod(test.spec), Has(name));
    CHECK(test.TryMake().status() == absl::InvalidArgumentError(WhyNotInPod(test.spec)));
  }
}

TEST_CASE("a job gets only the capabilities that the pool lists") {
  PodFixture test("capabilities: [cap_sys_ptrace, IPC_LOCK]");
  test.container.add_capabilities("SYS_PTRACE");
  CHECK(test.Job()["securityContext"]["capabilities"]["add"] == Json::array({"SYS_PTRACE"}));
  test.container.add_capabilities("SYS_NICE");
  CHECK_THAT(ErrorOf(test.TryMake()), Has("has SYS_NICE, which is not among"));
}

TEST_CASE("a job cannot choose another user than the template's") {
  PodFixture open;
  open.container.set_user("builder");
  CHECK(open.Job()["securityContext"]["runAsUser"] == 0);

  for (const auto& [text, pod_template] : std::vector<std::pair<std::string, std::string>>{
           {"pod_security: restricted", ""},
           {"", "spec: {securityContext: {runAsNonRoot: true}}"},
           {"", "spec: {containers: [{name: job, securityContext: {runAsUser: 1000}}]}"}}) {
    PodFixture test(text, pod_template);
    for (const char* user : {"", "1000", "1000:1000"}) {
      test.container.set_user(user);
      CHECK(test.Job()["securityContext"]["runAsUser"] == 1000);
      CHECK(test.Job()["securityContext"]["allowPrivilegeEscalation"] == false);
      CHECK(test.Agent()["securityContext"]["runAsUser"] == 1000);
      CHECK_FALSE(test.Agent()["securityContext"]["capabilities"].contains("add"));
    }
    for (const char* user : {"root", "0", "1001", "1000:0"}) {
      test.container.set_user(user);
      CHECK_THAT(ErrorOf(test.TryMake()), Has("runs every job as 1000:1000"));
    }
  }
}

TEST_CASE("a job mounts only what the pool offers, and not over the template's mounts") {
  PodFixture test(
      "volumes: [{path: /srv/models, volume: models}, {path: /srv/tmp, volume: tmp, writable: "
      "true}]",
      R"(
spec:
  volumes: [{name: models, hostPath: {path: /m}}, {name: tmp, emptyDir: {}}, {name: ca, emptyDir: {}}]
  containers: [{name: job, volumeMounts: [{name: ca, mountPath: /etc/ssl/}]}]
)");
  v1::Volume& volume = *test.container.add_volumes();
  const auto ask = [&volume](const char* source, const char* target, bool writable) {
    volume.set_source(source);
    volume.set_target(target);
    volume.set_writable(writable);
  };
  ask("/srv/models/$(A)", "/weights", false);
  CHECK(test.JobMountAt("/weights") == Json{{"name", "models"},
                                            {"mountPath", "/weights"},
                                            {"subPath", "$(A)"},
                                            {"readOnly", true},
                                            {"recursiveReadOnly", "IfPossible"}});
  ask("/srv/tmp", "/scratch", true);
  CHECK(test.JobMountAt("/scratch") == Json{{"name", "tmp"}, {"mountPath", "/scratch"}});
  ask("/srv/models", "/weights", true);
  CHECK_THAT(ErrorOf(test.TryMake()), Has("only read-only"));
  ask("/srv/models-2", "/weights", false);
  CHECK_THAT(ErrorOf(test.TryMake()), Has("is not among"));
  ask("/srv/models/../x", "/weights", false);
  CHECK_THAT(ErrorOf(test.TryMake()), Has("uses \"..\""));
  ask("/srv/models", "/buildml/pod/a", false);
  CHECK_THAT(ErrorOf(test.TryMake()), Has("overlaps"));
  ask("/srv/models", "/etc/ssl/certs", false);
  CHECK_THAT(ErrorOf(test.TryMake()), Has("Pod template mounts \"/etc/ssl\""));
  test.container.clear_volumes();
  test.container.set_workdir("/etc/ssl");
  CHECK_THAT(ErrorOf(test.TryMake()), Has("Pod template mounts"));
}

TEST_CASE("a job mounts only its own copy of its own scope's cache") {
  PodFixture test("cache_volume: caches",
                  "spec: {volumes: [{name: caches, persistentVolumeClaim: {claimName: a}}]}");
  CHECK(NamedItem(test.Spec()["volumes"], "caches").is_null());
  (*test.spec.mutable_caches())["../pip"] = "/root/.cache/pip";
  (*test.spec.mutable_caches())["build"] = "build";
  const Json first = Ok(test.TryMake());
  const CacheCopies copies = ReadCacheCopies(first);
  REQUIRE(copies == ChooseCacheCopies(test.settings, test.spec, {}));
  CHECK(test.JobMountAt("/workspace/build") == Json{{"name", "caches"},
                                                    {"mountPath", "/workspace/build"},
                                                    {"subPath", copies.at("build")}});
  CHECK_THAT(test.Job().dump(), !Has(".."));
  CHECK_THAT(Ok(test.TryMake({copies.at("build")})).dump(), Has("--cache-copies=0,1"));

  std::set<std::string> folders = {copies.at("build")};
  test.spec.set_scope("fork:1");
  CHECK(folders.insert(JsonText(test.JobMountAt("/workspace/build")["subPath"])).second);
  test.spec.set_repository("other");
  CHECK(folders.insert(JsonText(test.JobMountAt("/workspace/build")["subPath"])).second);

  test.settings.cache_volume.clear();
  CHECK(test.JobMountAt("/workspace/build")["name"] == "buildml-files");
  CHECK(ReadCacheCopies(Ok(test.TryMake())).empty());
}

}  // namespace
}  // namespace buildml::agent
