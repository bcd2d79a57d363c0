// This process: who it runs as, where it works, and detached copies of it.

#ifndef AGENT_OS_OWN_PROCESS_H_
#define AGENT_OS_OWN_PROCESS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/base/file.h"

namespace buildml::agent {

// The numbers of the user and the group that this process acts as.
uint32_t OwnUserId();
uint32_t OwnGroupId();

// The folder in /proc through which other processes reach this one's working folder, descriptors
// and namespaces.
Path OwnProcFolder();

absl::Status ChangeWorkingFolder(const Path& folder);

// Calls `work` in a copy of this process, which `ps` shows as `name`. The copy is no descendant of
// this process, and exits when `work` returns, without running destructors. This process must have
// one thread, and must not be adopting orphans.
absl::Status ForkDetached(const char* name, absl::FunctionRef<void()> work);

}  // namespace buildml::agent

#endif  // AGENT_OS_OWN_PROCESS_H_
