// The users and the rights of a Pod's containers.

#ifndef AGENT_CLUSTER_MANIFEST_POD_USERS_H_
#define AGENT_CLUSTER_MANIFEST_POD_USERS_H_

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "absl/status/status.h"
#include "agent/cluster/manifest/pod_settings.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

struct PodUser {
  int64_t uid = 0;
  int64_t gid = 0;
};

// The one user of both containers, in a pool whose settings or template do not allow root.
std::optional<PodUser> FixedUserOf(const PodSettings& settings);

// Each fills in the `securityContext` of its container, which starts as the template's.
void SecureAgentContainer(const PodSettings& settings, nlohmann::json& container);
void SecureBuilderContainer(nlohmann::json& container);
// kInvalidArgument: the job asks for a user or a capability that the pool does not allow.
absl::Status SecureJobContainer(const PodSettings& settings, const v1::ContainerSettings& asked,
                                nlohmann::json& container);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_POD_USERS_H_
