// A filtered network for the container of an untrusted job.

#ifndef AGENT_ENGINE_CONTAINERS_NETWORK_FILTER_H_
#define AGENT_ENGINE_CONTAINERS_NETWORK_FILTER_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "agent/engine/containers/network_rules.h"
#include "agent/os/interrupt.h"
#include "agent/state/job.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// A container that runs only the host's own programs, and puts NetworkRules in its network
// namespace. The job's container then joins that namespace without the right to change them. So the
// rules are there before any code of the job's image runs, the host's firewall is left alone, and
// the agent needs no privilege beyond its engine.
//
// Destroying this object stops the container but does not remove it. NetworkContainerName gives its
// name.
class NetworkFilter {
 public:
  // Starts the container, and returns once the rules are set. kFailedPrecondition: this host cannot
  // filter, for the reason given.
  static absl::StatusOr<NetworkFilter> Start(const Job& job, const Cancelled& cancelled);

  // Brings the rules up to date with the host's addresses. If they cannot be set, the container
  // ends, and the engine disconnects its network.
  absl::Status Update();

 private:
  absl::Status Launch(const Job& job, const Cancelled& cancelled);
  // Returns the container's output up to the line `mark`.
  absl::StatusOr<std::string> ReadUpTo(absl::string_view mark, const Cancelled& cancelled);

  std::optional<Process> client_;
  Fd input_;
  Fd output_;
  ContainerNetwork container_;
  HostNetwork host_;
  std::string rules_;
};

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_CONTAINERS_NETWORK_FILTER_H_
