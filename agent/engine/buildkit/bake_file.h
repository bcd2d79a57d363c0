// Turning a job's targets into the one file that buildx is given.

#ifndef AGENT_ENGINE_BUILDKIT_BAKE_FILE_H_
#define AGENT_ENGINE_BUILDKIT_BAKE_FILE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/agent.pb.h"
#include "common/base/file.h"

namespace buildml::agent {

// Absolute, with no symlinks in them.
struct BakeFolders {
  // Holds the source. buildx runs there.
  Path workspace;
  // Takes the file outputs. It is the workspace, unless HasOutputAtTop.
  Path outputs;
  Path inputs;
  // Takes an OCI layout for each image target.
  Path images;
  // Takes BakeFile::secrets.
  Path secrets;
};

struct BakeFile {
  std::string json;
  // The files that `json` names as secrets, and what to put in them.
  std::map<Path, std::string> secrets;
  // A buildx whose "bake" lacks one of these flags would ignore an attribute of `json`.
  std::set<std::string> needed_flags;
};

// The references to take the build cache from, by target.
using CacheSources = std::map<std::string, std::vector<std::string>>;

// Whether a target writes files to ".", where they could not be told from the source.
bool HasOutputAtTop(const v1::BakeSpec& bake);

// Looks at the workspace and writes nothing. kInvalidArgument: a path leads out of the workspace,
// or a target wants a secret that the job does not have.
absl::StatusOr<BakeFile> MakeBakeFile(const v1::Assignment& assignment, const BakeFolders& folders,
                                      const CacheSources& caches);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_BUILDKIT_BAKE_FILE_H_
