// The engine's commands for a job's containers, and what their failures mean.

#ifndef AGENT_RUNNERS_CONTAINER_H_
#define AGENT_RUNNERS_CONTAINER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "agent/runners/engine.h"
#include "agent/runners/job.h"

namespace buildml::agent {

Engine EngineOf(const Job& job);

std::string ContainerName(const std::string& attempt_id);
// What the engine calls the image that it makes of the container for `commit_image`.
std::string TemporaryImageName(const std::string& attempt_id);

// Whether the job is to run behind a NetworkFilter.
bool NeedsNetworkFilter(const Job& job);
// The container of that filter.
std::string NetworkContainerName(const std::string& attempt_id);
// What follows "ENGINE" to run that container, up to its image, which must be empty.
std::vector<std::string> NetworkContainerArguments(const Job& job);
// The same for a container `name` that runs the host's own programs within the job's limits.
std::vector<std::string> HostProgramArguments(const Job& job, const std::string& name);
absl::Status ImportEmptyImage(const records::Container& engine, const std::string& name);

enum class JobNetwork : uint8_t { kAsAsked, kFiltered, kNone };

// What follows "ENGINE" to run the job, attached.
std::vector<std::string> RunArguments(const Job& job, JobNetwork network = JobNetwork::kAsAsked);
// The same, to print the workspace as a tar file.
std::vector<std::string> TarWorkspaceArguments(const Job& job);

// Whether the job or the host is to blame when the engine `said` this and started no script.
v1::Outcome ExplainStartFailure(const Job& job, const std::string& said);
// Whether that was because the image had gone since set-up.
bool FailedForLackOfImage(const v1::Outcome& outcome);

// Gives the folders that the job writes to the container's user, unless that is the agent's user.
absl::Status LendFolders(const Job& job);
// Takes them back if the agent could otherwise not read or delete them.
absl::Status ReclaimFolders(const Job& job);
// The same for any folders, with no need of a job or an image. `name` is for the container that
// does it, and for its attempt label.
absl::Status TakeBack(const records::Container& engine, const std::string& name,
                      const std::vector<Path>& folders);

// Kills and removes the job's container, trying a few times, and also its network's container and
// what `commit_image` left.
absl::Status RemoveContainer(const Job& job);
// Calls `remove` until it succeeds, a few times at most. An engine that hangs is not asked again.
absl::Status RetryRemoval(const std::function<absl::Status()>& remove);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_CONTAINER_H_
