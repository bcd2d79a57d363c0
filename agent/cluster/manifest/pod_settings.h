// The operator's settings for a cluster's Pods and nodes.

#ifndef AGENT_CLUSTER_MANIFEST_POD_SETTINGS_H_
#define AGENT_CLUSTER_MANIFEST_POD_SETTINGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/cluster/manifest/amounts.h"
#include "agent/cluster/manifest/node_devices.h"
#include "agent/cluster/manifest/pod_template.h"
#include "agent/cluster/manifest/selectors.h"
#include "common/api/volumes.h"
#include "common/base/units.h"
#include "common/config/config_file.h"

namespace buildml::agent {

// An entry of `node_groups`.
struct DeclaredGroup {
  std::string name;
  LabelMap selector;
  int max_nodes = 0;
  std::string arch;
  // The shape of a node. What is empty is taken from the nodes that there are.
  Amounts size;
  std::vector<DeviceSet> devices;
  LabelMap labels;
  bool accelerator_jobs_only = false;
};

// An entry of `volumes`: one of the template's volumes, under the path by which jobs ask for it.
struct OfferedVolume {
  std::string path;
  std::string volume;
  bool writable = false;
};

struct PodSettings {
  // These two are for whoever reads the rest of the settings file to fill in.
  std::string namespace_name;
  // As in --server. `pod_server` overrides it.
  std::string server;

  // The server's address as Pods reach it. Empty: `server`.
  std::string pod_server;
  std::string agent_image;
  // BuildKit's rootless image. Empty: the pool takes no bake jobs.
  std::string buildkit_image;
  PodTemplate pod_template;
  // Whether Pods keep to the Pod Security level "restricted", and not merely to "baseline".
  bool restricted = false;

  int max_pods = 0;
  int max_pending_pods = 10;
  absl::Duration pending_timeout = absl::Minutes(15);
  std::optional<Bytes> default_memory;
  // What each node keeps for the Pods of other namespaces, which the controller cannot see.
  Amounts reserved = {{kCpuResource, 250}, {kMemoryResource, MiB(256).count()}};

  LabelMap labels;
  // The labels of nodes that `runs_on.labels` can ask for.
  std::vector<std::string> node_labels;
  std::vector<DeclaredGroup> node_groups;

  std::vector<OfferedVolume> volumes;
  std::vector<std::string> capabilities;
  // The template's volume that keeps named caches. Empty: every cache starts empty.
  std::string cache_volume;
  absl::Duration cache_retention = absl::Hours(30 * 24);

  absl::Duration stop_grace = absl::Seconds(10);
  absl::Duration finally_timeout = absl::Minutes(5);
};

// Reads the keys of PodSettings from the top of a settings file, and the template's own file, whose
// path is relative to `folder`.
void ReadPodSettings(ConfigMap& file, const Path& folder, PodSettings& settings);

// `volumes`, as a host would list them.
AllowedVolumes AllowedVolumesOf(const PodSettings& settings);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_POD_SETTINGS_H_
