// Reading how much memory a job's processes hold together.

#ifndef AGENT_OS_JOB_MEMORY_H_
#define AGENT_OS_JOB_MEMORY_H_

#include <sys/types.h>

#include <optional>
#include <vector>

#include "common/base/file.h"
#include "common/base/units.h"

namespace buildml::agent {

// A job's memory at one moment. A figure that could not be read is zero.
struct MemorySample {
  // Anonymous, shared and locked memory, with each page counted once.
  Bytes held;
  // The page cache, and the kernel's caches of names and inodes.
  Bytes cache;
  // The most that the job's cgroup has ever been charged, caches included.
  Bytes kernel_peak;
  // The part of a process's resident set that can be pages of files.
  Bytes mapped_files;
};

// Reads a cgroup of version 2. Nothing if it has no memory controller.
std::optional<MemorySample> SampleCgroup(const Path& cgroup);

// How many processes the kernel has killed for memory, from a cgroup's open memory.events or
// memory.oom_control. Nothing for another file, or once the cgroup is gone.
std::optional<int64_t> ReadMemoryKills(int fd);

// Adds up `processes`, in which a parent should come before its children. Finding out which pages
// they share takes about 10 ms for each GiB, so `held` is left at zero if it cannot pass `floor`.
MemorySample SampleProcesses(const std::vector<pid_t>& processes, Bytes floor);

}  // namespace buildml::agent

#endif  // AGENT_OS_JOB_MEMORY_H_
