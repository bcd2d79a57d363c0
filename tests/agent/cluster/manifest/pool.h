// A made-up cluster with its settings, for the tests of this folder.

#ifndef TESTS_AGENT_CLUSTER_MANIFEST_POOL_H_
#define TESTS_AGENT_CLUSTER_MANIFEST_POOL_H_

#include <nlohmann/json.hpp>
#include <string>

#include "agent/cluster/manifest/pod.h"
#include "common/base/status.h"
#include "tests/support/testing.h"

namespace buildml::agent {

using Json = nlohmann::json;
using testing::ErrorOf;
using testing::Has;
using testing::Ok;

inline absl::StatusOr<PodSettings> ReadTestSettings(const std::string& text,
                                                    const std::string& pod_template = "") {
  const TempDir folder = Ok(TempDir::Create());
  testing::PutFile(folder.path() / "pod.yaml", pod_template);
  testing::PutFile(folder.path() / "settings.yaml",
                   text + "\nagent_image: registry.example/agent:1\npod_template: pod.yaml\n");
  PodSettings settings = {.namespace_name = "builds", .server = "server.example:7420"};
  RETURN_IF_ERROR(ConfigMap::ReadFile(folder.path() / "settings.yaml", [&](ConfigMap& file) {
    ReadPodSettings(file, folder.path(), settings);
  }));
  return settings;
}

// A ready node with 8 CPUs, 32 GiB of memory and 100 GiB of disk.
inline Json TestNode(LabelMap labels = {}, LabelMap resources = {}) {
  labels.insert({{kOsLabel, "linux"}, {kArchLabel, "amd64"}});
  resources.insert(
      {{"cpu", "8"}, {"memory", "32Gi"}, {"ephemeral-storage", "100Gi"}, {"pods", "110"}});
  Json node;
  node["metadata"]["labels"] = labels;
  node["status"]["capacity"] = node["status"]["allocatable"] = resources;
  node["status"]["conditions"].push_back({{"type", "Ready"}, {"status", "True"}});
  return node;
}

struct TestPool {
  explicit TestPool(const std::string& text = "", const std::string& pod_template = "")
      : settings(Ok(ReadTestSettings(text, pod_template))) {}

  void Add(const std::string& name, Json node) {
    node["metadata"]["name"] = name;
    facts.nodes[name] = ReadNode(node, settings);
  }
  v1::Cluster Describe() const { return DescribeCluster(settings, facts).host.cluster(); }
  v1::NodeGroup GroupOf(const std::string& name) const {
    const v1::Cluster cluster = Describe();
    for (const v1::NodeGroup& group : cluster.groups()) {
      for (const v1::Node& node : group.nodes()) {
        if (node.name() == name) return group;
      }
    }
    return {};
  }

  PodSettings settings;
  ClusterFacts facts;
};

}  // namespace buildml::agent

#endif  // TESTS_AGENT_CLUSTER_MANIFEST_POOL_H_
