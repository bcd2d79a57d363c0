// Finding the files that a job's `outputs` keeps.

#ifndef AGENT_WORKSPACE_OUTPUTS_H_
#define AGENT_WORKSPACE_OUTPUTS_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "agent/os/interrupt.h"
#include "agent/workspace/workspace_view.h"
#include "buildml/v1/work.pb.h"
#include "common/base/paths.h"

namespace buildml::agent {

inline constexpr size_t kMaxOutputFiles = 10000;
// The longest path of an output, in bytes. Linux opens none over 4,095, and this leaves room for
// the folder that it is put in, as another job's input or by a user.
inline constexpr size_t kMaxOutputPath = 3072;
// The most bytes in the paths of one job's outputs together.
inline constexpr Bytes kMaxOutputPaths = MiB(4);

struct OutputFile {
  // Opens `source`. It fails if a symlink has been put on the way since the file was found.
  absl::StatusOr<Fd> Open() const {
    return root.empty() ? OpenRegularFile(source) : OpenRegularFileUnder(root, source);
  }

  // The file's description, without its digest.
  v1::File file;
  // A regular file on the host.
  Path source;
  // Whether the file has no other hard link and is deleted with the workspace, so that nothing will
  // write to it again.
  bool disposable = false;
  // The folder above `source` that the job could not replace. Empty: it could change none of them.
  Path root;
};

struct FoundOutputs {
  // The acceptable files, sorted by path. They are listed even if `problem` is set, unless there
  // are too many.
  std::vector<OutputFile> files;
  // The first file that was refused, or else the first pattern that matched nothing. kCancelled
  // comes with no files.
  absl::Status problem;
};

// Finds the workspace's files that `patterns` selects. Even if a process of the job is left, which
// in a Pod cannot be ruled out, no file outside the workspace and its caches is ever read. A
// `max_size` of zero is no limit. No pattern matches the paths in `secret`, or a symlink to one.
// The patterns in `optional` may match nothing.
FoundOutputs FindOutputs(
    const WorkspaceView& workspace, const PathFilter& patterns, Bytes max_size,
    const std::set<std::string>& secret = {}, const std::set<std::string>& optional = {},
    const Cancelled& cancelled = [] { return false; });

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_OUTPUTS_H_
