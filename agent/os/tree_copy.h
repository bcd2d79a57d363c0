// Copying a tree that a job may be changing.

#ifndef AGENT_OS_TREE_COPY_H_
#define AGENT_OS_TREE_COPY_H_

#include "absl/status/status.h"
#include "agent/os/interrupt.h"
#include "common/base/file.h"

namespace buildml::agent {

// Copies the folder `from` to the new folder `to`, which nobody else may reach. It follows no
// symlink, so it reads nothing outside `from`. Times and permissions are kept, but the owner may
// write every folder. Special files are left out, and each name of a file becomes a file of its
// own.
absl::Status CopyTree(const Path& from, const Path& to, const Cancelled& cancelled);

}  // namespace buildml::agent

#endif  // AGENT_OS_TREE_COPY_H_
