// A workspace as its job saw it.

#ifndef AGENT_WORKSPACE_WORKSPACE_VIEW_H_
#define AGENT_WORKSPACE_WORKSPACE_VIEW_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "agent/os/open_folder.h"
#include "common/base/file.h"

namespace buildml::agent {

// Paths here are relative to the workspace, and the empty one is the workspace itself.
struct WorkspaceView {
  // Where a path with no symlinks in it is on the host.
  Path OnHost(const std::string& path) const;
  // The folder on the host, the workspace's or a cache's, that holds such a path.
  Path RootOf(const std::string& path) const;
  // Opens the folder at such a path. It fails if a symlink has been put on the way meanwhile.
  absl::StatusOr<OpenFolder> Open(const std::string& path) const {
    return OpenFolder::OpenUnder(RootOf(path), OnHost(path));
  }
  bool InCache(const std::string& path) const;

  // Follows symlinks as the job would have, and returns a path that has none. kOutOfRange: it
  // leads out of the workspace. kNotFound: it leads to nothing, or round in a circle.
  // kInvalidArgument: a path on the way is too long for the system to look at.
  absl::StatusOr<std::string> Resolve(const std::string& path) const;

  Path folder;
  // Where the job saw `folder`.
  Path workdir;
  // The host folder of each cache that lay inside the workspace, by its path there.
  std::map<std::string, Path> caches;
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_WORKSPACE_VIEW_H_
