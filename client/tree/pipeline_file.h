// A pipeline file on this machine, and the source tree around it.

#ifndef CLIENT_TREE_PIPELINE_FILE_H_
#define CLIENT_TREE_PIPELINE_FILE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/pipeline/pipeline.h"

namespace buildml::client {

struct GitFolders {
  Path own;     // Holds this work tree's HEAD and index.
  Path common;  // Holds the objects and refs. It differs from `own` in a linked worktree.
};

struct PipelineFile {
  // Finds the source tree around the pipeline file `typed`, a path relative to the folder
  // `current`.
  static absl::StatusOr<PipelineFile> Locate(const Path& typed, const Path& current);

  // Checks the pipeline, and returns the names of its jobs. Paths in errors are relative to
  // `current`.
  absl::StatusOr<std::vector<std::string>> Validate(
      const std::map<std::string, std::string>& params, const pipeline::Limits& limits,
      const pipeline::AssumedValues& assumed = {}) const;

  // Rewrites the file in each "file:line:column:" line of `status` so that the user's editor can
  // open it from `current`.
  absl::Status WithUserPaths(const absl::Status& status) const;

  Path current;      // The user's current folder.
  Path top;          // The tree's top folder, with no symlink in its path.
  std::string path;  // The pipeline file, relative to `top`.
  std::optional<GitFolders> git;
};

}  // namespace buildml::client

#endif  // CLIENT_TREE_PIPELINE_FILE_H_
