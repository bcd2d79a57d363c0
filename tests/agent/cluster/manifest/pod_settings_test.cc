#include "agent/cluster/manifest/pod_settings.h"

#include "absl/strings/str_cat.h"
#include "tests/agent/cluster/manifest/pool.h"

namespace buildml::agent {
namespace {

std::string FaultOfTemplate(const std::string& text) {
  return ErrorOf(PodTemplate::Parse(text, "pod.yaml"));
}

TEST_CASE("a template is typed as kubectl types it, however it was saved") {
  const Json expected = Json::parse(R"({"hostPID": false, "priority": -5,
    "nodeSelector": {"spot": "true", "env": "010"},
    "volumes": [{"name": "1", "secret": {"defaultMode": 288, "secretName": "7"}}]})");
  const PodTemplate yaml = Ok(PodTemplate::Parse(
      "\xef\xbb\xbf# Builds\r\n---\r\nspec:\r\n  hostPID: no\r\n  priority: -5\r\n  affinity:\r\n"
      "  nodeSelector: {spot: true, env: 010}\r\n"
      "  volumes: [{name: 1, secret: {defaultMode: 0440, secretName: '7'}}]",
      "pod.yaml"));
  CHECK(yaml.spec() == expected);
  CHECK(Ok(PodTemplate::Parse(Json{{"spec", expected}}.dump(), "pod.json")).spec() == expected);
  for (const char* text : {"", "{}\n", "# Nothing\n", "---\n"}) {
    CHECK(Ok(PodTemplate::Parse(text, "pod.yaml")).spec() == Json::object());
  }
}

TEST_CASE("a template may be a whole Pod or PodTemplate") {
  const std::string parts =
      "metadata: {name: a, namespace: b, uid: c, labels: {team: ml}}, spec: {restartPolicy: Never, "
      "containers: [{name: job, terminationMessagePath: /dev/termination-log}]}";
  for (const std::string& text :
       {"{apiVersion: v1, kind: Pod, status: {phase: Running}, " + parts + "}",
        "{apiVersion: v1, kind: PodTemplate, metadata: {name: a}, template: {" + parts + "}}"}) {
    const PodTemplate parsed = Ok(PodTemplate::Parse(text, "pod.yaml"));
    CHECK(parsed.metadata().dump() == R"({"labels":{"team":"ml"}})");
    CHECK(parsed.container("job").is_object());
  }
  CHECK(FaultOfTemplate("kind: PodTemplate\ntemplate:\n  spec:\n    restartPolicy: Always\n") ==
        "pod.yaml:4:5: template.spec.restartPolicy: buildml decides this; remove it");
}

TEST_CASE("a template's faults have their place") {
  CHECK(FaultOfTemplate("spec:\n  containers:\n    - name: job\n      image: a\n") ==
        "pod.yaml:4:7: spec.containers[0].image: buildml decides this; remove it");
  const auto job = [](const std::string& keys) {
    return "spec: {volumes: [{name: a}], containers: [{name: job, " + keys + "}]}";
  };
  const std::map<std::string, std::string> faults = {
      {"spec:\n\tvolumes:\n\t- name: a\n", "indent with spaces"},
      {"spec: [", "not valid YAML"},
      {",", "expected \"key: value\" lines"},
      {"spec: {}\n---\nspec: {}", "pod.yaml:3:1: a template is one YAML document"},
      {"spec: {a: 1, a: 2}", "spec.a: duplicate key"},
      {"spec: {<<: {a: 1}}", "merge keys"},
      {"spec: {a: \"\xff\"}", "expected UTF-8"},
      {"spec: &a {a: *a}", "too large or too deep"},
      {"kind: Deployment", "expected Pod or PodTemplate"},
      {"kind: PodTemplate", "needs \"template\""},
      {"spec: {volumes: [{name: kube-api-access-x7k2p}]}", "jobs would get one"},
      {"spce: {}", "did you mean \"spec\""},
      {"metadata: {name: a}", "expected only labels and annotations"},
      {"metadata: {labels: {buildml.dev/network: open}}", "buildml decides this"},
      {"metadata: {labels: {a: b c}}", "no such value"},
      {"metadata: {annotations: {a/b/c: d}}", "no such key"},
      {"spec: {tolerations: {key: a}}", "spec.tolerations: expected a list"},
      {"spec: {securityContext: {runAsUser: root}}", "expected a number"},
      {"spec: {shareProcessNamespace: true}", "credential"},
      {"spec: {hostNetwork: true}", "credential"},
      {"spec: {nodeName: a}", "use nodeSelector"},
      {"spec: {volumes: [{name: buildml-files}]}", "are taken"},
      {"spec: {containers: [{name: proxy}]}", "a sidecar goes under"},
      {"spec: {containers: [{name: job}, {name: job}]}", "two containers"},
      {"spec: {initContainers: [{resources: {limits: {ephemeral-storage: 1Gi}}}]}", "job's files"},
      {"spec: {a: " + std::string(32, '[') + std::string(32, ']') + "}", "too deep"},
      {"spec: {a: " + std::string(512 << 10, 'a') + "}", "too large"},
      {"spec: {initContainers: [{name: agent}]}", "under spec.containers"},
      {"spec: {containers: [{name: agent, resources: {limits: {memory: 1GB}}}]}", "quantities"},
      {"spec: {securityContext: {runAsUser: 1}, containers: [{name: job, securityContext: "
       "{runAsUser: 2}}]}",
       "the same user"},
      {job("securityContext: {privileged: true}"), "reach its node"},
      {job("securityContext: {capabilities: {add: [cap_net_raw]}}"), "reach its node"},
      {job("resources: {limits: {nvidia.com/gpu: 1}}"), "runs_on decides"},
      {job("resources: {requests: {cpu: 1}}"), "runs_on decides"},
      {job("env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]"), "buildml decides"},
      {job("volumeMounts: [{name: buildml-credential, mountPath: /a}]"), "are taken"},
      {job("volumeMounts: [{name: b, mountPath: /a}]"), "has no volume \"b\""},
      {job("volumeMounts: [{name: a, mountPath: /buildml/pod}]"), "/buildml is taken"},
  };
  for (const auto& [text, fault] : faults) {
    CAPTURE(text);
    CHECK_THAT(FaultOfTemplate(text), Has(fault));
  }
}

TEST_CASE("a template has at most 20,000 values") {
  std::string text = "spec: {a: [0";
  for (int values = 4; values < 20'000; ++values) absl::StrAppend(&text, ",0");
  Ok(PodTemplate::Parse(text + "]}", "pod.yaml"));
  CHECK_THAT(FaultOfTemplate(text + ",0]}"), Has("too large"));
}

TEST_CASE("a cluster's settings are checked") {
  const std::string pod_template = R"(
spec:
  nodeSelector: {team: ml}
  containers: [{name: job, volumeMounts: [{name: mounted, mountPath: /a}]}]
  volumes:
    - {name: mounted, persistentVolumeClaim: {claimName: one}}
    - {name: same, persistentVolumeClaim: {claimName: one}}
    - {name: outer, hostPath: {path: /srv/}}
    - {name: inner, hostPath: {path: /srv/caches}}
)";
  const auto group = [](const std::string& keys) {
    return "node_groups: [{name: a, arch: arm64, selector: {a: b}, " + keys + "}]";
  };
  const std::map<std::string, std::string> faults = {
      {"pod_security: privileged", "is not baseline or restricted"},
      {"capabilities: [net_raw]", "NET_RAW would let a job"},
      {"capabilities: [SYS_PTRACE]\npod_security: restricted", "does not allow SYS_PTRACE"},
      {"buildkit_image: b\npod_security: restricted", "BuildKit cannot run with pod_security"},
      {"default_memory: 0", "at least 6 MiB"},
      {"node_labels: [a b]", "is not the key of a label"},
      {"node_groups: [{name: a, arch: arm64}]", "needs a selector"},
      {"node_groups: [{name: a, selector: {a: b}}]", "needs an arch"},
      {"node_groups: [{name: a, arch: arm64, selector: {team: web}}]", "another value for team"},
      {"node_groups: [{name: a, arch: arm64, selector: {kubernetes.io/arch: amd64}}]",
       "another value"},
      {group("max_nodes: 1, cpus: 2"), "needs cpus and memory"},
      {group("devices: [{kind: rocm, resource: nvidia.com/gpu}]"), "not a resource of the kind"},
      {group("devices: [{kind: cuda, arch: 9.0}]"), "such as sm_90"},
      {group("devices: [{kind: cuda, count: 1025}]"), "expected 1 to 1024"},
      {group("devices: [{kind: cuda}, {kind: cuda}]"), "two entries"},
      {"volumes: [{path: /a, volume: none}]", "has no volume \"none\""},
      {"volumes: [{path: /a, volume: inner}, {path: /a/b, volume: outer}]", "overlaps"},
      {"cache_volume: none", "has no volume \"none\""},
      {"cache_volume: mounted", "every scope's caches"},
      {"cache_volume: same", "every scope's caches"},
      {"cache_volume: inner\nvolumes: [{path: /a, volume: outer}]", "every scope's caches"},
  };
  for (const auto& [text, fault] : faults) {
    CAPTURE(text);
    CHECK_THAT(ErrorOf(ReadTestSettings(text, pod_template)), Has(fault));
  }
  CHECK(Ok(ReadTestSettings("cache_volume: inner", pod_template)).cache_volume == "inner");
  const std::string first_only = ErrorOf(ReadTestSettings(
      "cache_volume: a\nvolumes: [{path: /b, volume: b}]", "spec:\n  hostPID: true"));
  CHECK_THAT(first_only, Has("pod.yaml:2:3: spec.hostPID"));
  CHECK_THAT(first_only, !Has("has no volume"));
  CHECK_THAT(ErrorOf(ReadTestSettings("pod_security: restricted",
                                      "spec: {securityContext: {runAsUser: 0}}")),
             Has("runAsUser: 0"));
}

}  // namespace
}  // namespace buildml::agent
