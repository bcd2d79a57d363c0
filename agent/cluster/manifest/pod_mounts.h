// A Pod's volumes, and where its containers see them.

#ifndef AGENT_CLUSTER_MANIFEST_POD_MOUNTS_H_
#define AGENT_CLUSTER_MANIFEST_POD_MOUNTS_H_

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/status/status.h"
#include "agent/cluster/manifest/cache_copies.h"
#include "agent/cluster/manifest/pod_settings.h"
#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

// Each adds to the `volumeMounts` of its container, which start as the template's.
void MountInAgent(const PodSettings& settings, const CacheCopies& caches,
                  nlohmann::json& container);
// kInvalidArgument: the job asks for a volume that the pool does not offer, or for a path that the
// template has taken.
absl::Status MountInJob(const PodSettings& settings, const v1::JobSpec& spec,
                        const CacheCopies& caches, nlohmann::json& container);

// Adds buildml's volumes to a Pod's spec that has its containers, and takes out those of the
// template that no container uses. The credential comes from the Secret `secret`.
void AddPodVolumes(const v1::Assignment& order, const std::string& secret, nlohmann::json& spec);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_POD_MOUNTS_H_
