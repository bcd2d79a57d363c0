#include <nlohmann/json.hpp>

#include "agent/cluster/manifest/pod.h"
#include "common/base/status.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

constexpr char kSeedNode[] = R"({
  "metadata": {"labels": {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
    "nvidia.com/gpu.product": "A100-MIG-1g.5gb-SHARED", "nvidia.com/gpu.replicas": "2",
    "amd.com/gpu.vram": "192G", "cloud.google.com/gke-tpu-topology": "2x2"}},
  "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
  "status": {"capacity": {"nvidia.com/gpu": "2", "amd.com/gpu": "1", "google.com/tpu": "4"},
    "allocatable": {"cpu": "7500m", "memory": "1.5e10", "pods": "110"},
    "conditions": [{"type": "Ready", "status": "True"}]}})";

// Takes `object` for each kind that a controller watches, and makes a Pod for each group.
void MakePodsOf(const agent::PodSettings& settings, const nlohmann::json& object) {
  const agent::ClusterFacts facts = {.nodes = {{"a", agent::ReadNode(object, settings)}},
                                     .other_pods = {{"a", agent::ReadOtherPod(object)}},
                                     .quotas = {{"a", agent::ReadQuota(object)}},
                                     .limit_ranges = {{"a", agent::ReadLimitRange(object)}}};
  const agent::ClusterView view = agent::DescribeCluster(settings, facts);
  v1::Assignment order;
  order.mutable_spec()->mutable_image()->set_pinned_reference("registry.example/a@sha256:0");
  order.mutable_grant()->add_device_ids("a");
  v1::PodGrant& where = *order.mutable_grant()->mutable_pod();
  where.set_device_resource("amd.com/gpu");
  where.set_preferred_node("a");
  where.add_avoided_nodes("b");
  for (const auto& [name, target] : view.targets) {
    where.set_group(name);
    const absl::StatusOr<nlohmann::json> pod = agent::MakePod(settings, view, order, {});
    if (!pod.ok()) continue;
    BUILDML_CHECK(!pod->dump().empty());
    const nlohmann::json& job = pod->at("spec").at("containers").at(1);
    BUILDML_CHECK(!job.at("securityContext").value("privileged", false));
  }
}

bool FuzzPodTemplate(absl::string_view input) {
  const absl::StatusOr<agent::PodTemplate> parsed = agent::PodTemplate::Parse(input, "pod.yaml");
  if (!parsed.ok()) return false;
  MakePodsOf({.pod_template = *parsed}, nlohmann::json::parse(kSeedNode));
  return true;
}

bool FuzzClusterObject(absl::string_view input) {
  const auto object = nlohmann::json::parse(input, nullptr, /*allow_exceptions=*/false);
  if (object.is_discarded()) return false;
  MakePodsOf({}, object);
  return true;
}

}  // namespace

std::vector<Target> ManifestTargets() {
  return {{"pod_template", FuzzPodTemplate, {R"(
metadata: {labels: {team: 1}, annotations: {a: b}}
spec:
  securityContext: {runAsUser: 1000}
  tolerations: [{operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: a, operator: NotIn, values: [1]}]}]
  volumes: [{name: a, secret: {secretName: a, defaultMode: 0440}}]
  initContainers: [{name: b, restartPolicy: Always, resources: {limits: {cpu: 0.5}}}]
  containers:
    - {name: agent, resources: {requests: {memory: 1Gi}}}
    - name: job
      env: [{name: A, value: b}]
      volumeMounts: [{name: a, mountPath: /a}]
      securityContext: {privileged: false, capabilities: {add: [IPC_LOCK]}}
)"}},
          {"cluster_object", FuzzClusterObject, {kSeedNode, R"({"spec": {
  "hard": {"limits.cpu": "10", "count/pods": "1k"}, "scopes": ["NotBestEffort"],
  "limits": [{"type": "Pod", "max": {"memory": "1Gi"}, "maxLimitRequestRatio": {"cpu": "1500m"}}],
  "nodeName": "a", "containers": [{"resources": {"requests": {"cpu": "1"}}}]}})"}}};
}

}  // namespace buildml::fuzz
