// Running `buildx bake --print`.

#ifndef SERVER_PLAN_BAKE_BUILDX_H_
#define SERVER_PLAN_BAKE_BUILDX_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/pipeline/pipeline.h"

namespace buildml::server {

// A build argument that PrintBake adds to the targets with the value "${". How it comes back tells
// whether this buildx escapes what it prints.
inline constexpr char kProbeArgument[] = "BUILDML_PROBE";

// The path of the buildx program that `setting` names, or of the installed one if `setting` is
// empty.
absl::StatusOr<std::string> FindBuildx(const std::string& setting);

struct PrintedBake {
  std::string json;
  // Set if the files have `call` and this buildx ignores it: the same targets, each with its `call`
  // in place of its `target`.
  std::string ignored_calls_json;
  // The declared variables that the job sets, and that buildx was given under another name.
  std::vector<std::string> aliased;
  std::vector<std::string> warnings;
};

// Has buildx resolve a job's bake files, without building. Thread-safe.
absl::StatusOr<PrintedBake> PrintBake(const pipeline::Job& job, const pipeline::FileReader& read,
                                      const std::string& buildx);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_BUILDX_H_
