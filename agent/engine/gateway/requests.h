// The gateway's changes to a job's requests to the engine's API, Docker's or Podman's own.

#ifndef AGENT_ENGINE_GATEWAY_REQUESTS_H_
#define AGENT_ENGINE_GATEWAY_REQUESTS_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::agent {

struct GatewayRules {
  // The labels for every container, pod, network and volume that the job makes.
  std::map<std::string, std::string> labels;
  // "NAME=VALUE" of a label that only the things made by this job have.
  std::string own_label;
  // The engine's path of each file or folder, by the path at which the job sees it.
  std::map<std::string, std::string> paths;
  // The limit of processes for a container that sets none itself. Zero: none.
  int64_t max_processes = 0;
};

// Whether a request makes something that must be labelled. `target` is its path and query.
bool IsCreation(absl::string_view method, absl::string_view target);

// Returns the `body` of a request for which IsCreation holds, with the labels, mount paths and
// process limit of `rules` applied.
absl::StatusOr<std::string> RewriteCreation(absl::string_view target, const std::string& body,
                                            const GatewayRules& rules);

// `target`, narrowed to what the job made if it lists containers or prunes. If it commits a
// container, the image does not get the job's labels, which its containers would inherit.
absl::StatusOr<std::string> RewriteTarget(absl::string_view target, const GatewayRules& rules);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_GATEWAY_REQUESTS_H_
