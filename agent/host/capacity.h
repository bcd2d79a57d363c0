// How much of a host's CPUs, memory and disk the agent may use.

#ifndef AGENT_HOST_CAPACITY_H_
#define AGENT_HOST_CAPACITY_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/units.h"

namespace buildml::agent {

// The least that this process's affinity, its cgroups and their ancestors allow.
int64_t UsableMillicpus(const Path& system_root);
Bytes UsableMemory(const Path& system_root);

// A share of the kernel's processes and threads that leaves most of them to others.
int64_t ShareOfProcesses();
// This process's cgroup, made ready for children that limit processes. Empty if it is not this
// process's to divide.
Path DivisibleCgroup();

// The space that an ordinary user may still write on the file system of `folder`. Zero once it has
// no inodes left, and an error once it is read-only.
absl::StatusOr<Bytes> FreeDisk(const Path& folder);

// `reported` while `measured` is within a tenth of it, and otherwise `measured`, rounded down.
// Every new figure goes to the server and makes it place jobs again.
Bytes SteadyFigure(Bytes reported, Bytes measured);

}  // namespace buildml::agent

#endif  // AGENT_HOST_CAPACITY_H_
