// Handing a job's files to a container that is running already.
//
// That container can change its folders at any time, so set-up must never write there: a symlink or
// a planted .git/config would reach the agent's own files. Set-up works in private, as on a host.
// Its files are then moved across, through descriptors alone.

#ifndef AGENT_RUNNERS_POD_SHARED_FOLDERS_H_
#define AGENT_RUNNERS_POD_SHARED_FOLDERS_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "agent/os/interrupt.h"
#include "agent/state/job.h"

namespace buildml::agent {

struct FileOwner {
  uint32_t user = 0;
  uint32_t group = 0;
};

// Gives `top` and all that is under it to `owner`, and follows no symlink. `top` comes last, so its
// owner shows that the work was finished.
absl::Status GiveTree(const Path& top, FileOwner owner, const Cancelled& cancelled);

// The user that owns `path`. Nothing if it cannot be looked at.
std::optional<uint32_t> UserOwning(const Path& path);

// Moves what the private folder `staged` holds into `mounted`, and then gives `mounted` the name,
// the mode and the owner of `staged`. A mount of it stays as it is. So do the entries that it has
// already, since they may be mount points.
absl::Status ShareFolder(const Path& staged, const Path& mounted);

// Shares each folder and secret file of a job that has been set up. `shared` holds what the job's
// container mounts, as pod_contract::JobMounts names it. What the job may write becomes `owner`'s.
absl::Status ShareJobFiles(const Job& job, const Path& shared, FileOwner owner,
                           const Cancelled& cancelled);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_POD_SHARED_FOLDERS_H_
