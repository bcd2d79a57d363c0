// Running `buildx bake --print`.

#ifndef SERVER_BAKE_BUILDX_H_
#define SERVER_BAKE_BUILDX_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/pipeline/pipeline.h"

namespace buildml::server {

// A build argument that PrintBake adds to the targets with the value "${". How it comes back tells
// whether this buildx escapes what it prints.
inline constexpr char kProbeArgument[] = "BUILDML_PROBE";

// `setting` if it is not empty, or else the installed program.
absl::StatusOr<std::string> FindBuildx(const std::string& setting);

// The JSON that buildx makes of a job's bake files. It adds to `warnings`. Thread-safe.
absl::StatusOr<std::string> PrintBake(const pipeline::Job& job, const pipeline::FileReader& read,
                                      const std::string& buildx,
                                      std::vector<std::string>& warnings);

}  // namespace buildml::server

#endif  // SERVER_BAKE_BUILDX_H_
