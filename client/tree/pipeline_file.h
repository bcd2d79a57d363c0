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
  // Finds the tree around `typed`, a path from `current`.
  static absl::StatusOr<PipelineFile> Locate(const Path& typed, const Path& current);

  // The names of its jobs. Errors have paths from `current`.
  absl::StatusOr<std::vector<std::string>> Validate(
      const std::map<std::string, std::string>& params, const pipeline::Limits& limits) const;

  // `status` with the path that starts each "file:line:column:" line made one from `current`, so
  // that the user's editor can open it.
  absl::Status WithUserPaths(const absl::Status& status) const;

  Path current;      // The user's folder.
  Path top;          // The tree's top folder, with no symlink in its path.
  std::string path;  // The file, from `top`.
  std::optional<GitFolders> git;
};

}  // namespace buildml::client

#endif  // CLIENT_TREE_PIPELINE_FILE_H_
