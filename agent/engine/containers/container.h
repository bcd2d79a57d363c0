// The engine's commands for a job's containers.

#ifndef AGENT_ENGINE_CONTAINERS_CONTAINER_H_
#define AGENT_ENGINE_CONTAINERS_CONTAINER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "agent/engine/containers/engine.h"
#include "agent/state/job.h"

namespace buildml::agent {

Engine EngineOf(const Job& job);

std::string ContainerName(const std::string& attempt_id);
// The engine's name for the image that it makes of the container for `commit_image`.
std::string TemporaryImageName(const std::string& attempt_id);

// Whether the job is to run behind a NetworkFilter.
bool NeedsNetworkFilter(const Job& job);
// The name of the container that runs the attempt's NetworkFilter.
std::string NetworkContainerName(const std::string& attempt_id);
// The engine's arguments to run the network filter's container, up to its image, which must be
// empty.
std::vector<std::string> NetworkContainerArguments(const Job& job);
// The engine's arguments, up to the image, for a container `name` that runs the host's own programs
// within the job's limits.
std::vector<std::string> HostProgramArguments(const Job& job, const std::string& name);
absl::Status ImportEmptyImage(const records::Container& engine, const std::string& name);

enum class JobNetwork : uint8_t { kAsAsked, kFiltered, kNone };

// The option of --mount that leaves out the mounts under a path, for the client that prints
// `version` for --version.
std::string NonRecursiveOption(absl::string_view version);

// The engine's arguments to run the job, attached.
std::vector<std::string> RunArguments(const Job& job, JobNetwork network = JobNetwork::kAsAsked);
// The engine's arguments to print the job's workspace as a tar file.
std::vector<std::string> TarWorkspaceArguments(const Job& job);

// Says why the job's container did not start, from the engine's message `said`.
std::string ExplainStartFailure(const Job& job, const std::string& said);
// Whether the container keeps the agent's groups in order to open its devices. Podman then takes no
// other groups, so `container.groups` is left out.
bool KeepsAgentsGroups(const Job& job);

// Gives the folders that the job writes to the container's user, unless that is the agent's user.
// A numeric user that the image does not know also gets a name; see WriteUserFiles. It gives up
// once the job is to stop.
absl::Status ChownToJobUser(const Job& job);
// Gives the folders that the job wrote back to the agent's user, if the agent could otherwise not
// read or delete them. A few seconds after the job is told to stop, it leaves all but the caches to
// the HostCleaner.
absl::Status ChownToAgent(const Job& job);
// Gives any `folders` to the agent's user, with no need of a job or an image. `name` is for the
// container that does it, and for its attempt label.
absl::Status ChownWithHostTools(const records::Container& engine, const std::string& name,
                                const std::vector<Path>& folders, const Cancelled& cancelled);

// Kills and removes the job's container, trying a few times, and also its network's container and
// what `commit_image` left.
absl::Status RemoveContainer(const Job& job);
// Calls `remove` until it succeeds, a few times at most. An engine that hangs is not asked again.
absl::Status RetryRemoval(const std::function<absl::Status()>& remove);

// The size of the job's folder, and of the files written elsewhere in its container if it has one.
// It is too small once `cancelled`.
Bytes DiskUsedBy(const Job& job, const Cancelled& cancelled);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_CONTAINERS_CONTAINER_H_
