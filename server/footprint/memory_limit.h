// How much memory this process can have.

#ifndef SERVER_FOOTPRINT_MEMORY_LIMIT_H_
#define SERVER_FOOTPRINT_MEMORY_LIMIT_H_

#include "common/base/file.h"
#include "common/base/units.h"

namespace buildml::server {

// The least of the machine's memory and the limits of the process's cgroup and of those above it,
// under either version of cgroups. `root` is where /proc and /sys are found.
Bytes MemoryLimit(const Path& root = "/");

}  // namespace buildml::server

#endif  // SERVER_FOOTPRINT_MEMORY_LIMIT_H_
