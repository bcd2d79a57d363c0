// From a job's `bake` to targets that an agent can build safely, with the help of buildx.

#ifndef SERVER_PLAN_BAKE_BAKE_H_
#define SERVER_PLAN_BAKE_BAKE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/work.pb.h"
#include "common/pipeline/pipeline.h"

namespace buildml::server {

// The named context through which a Dockerfile reads $BUILDML_INPUTS. The agent supplies it.
inline constexpr char kInputsContext[] = "buildml-inputs";

struct EvaluatedTarget {
  // The target's `cache_imports` and `cache_exports` are as the files ask, with references in full;
  // whether the run may use them is for the caller to say. Base images are not pinned yet.
  v1::BakeTarget target;
  // The target's tags, each as "host/name:tag". The first one's repository is the target's.
  std::vector<std::string> tags;
  // The target's platforms, sorted. Empty means the building host's own.
  std::vector<std::string> platforms;
  // The frontend method that runs in place of a build, such as "check". Such a target writes
  // nothing.
  std::string call;
};

struct Evaluation {
  // The targets, sorted by name.
  std::vector<EvaluatedTarget> targets;
  // Each setting that was left out of the files, and why.
  std::vector<std::string> warnings;
  // A copy of PrintedBake::aliased_variables.
  std::vector<std::string> aliased_variables;
};

// Has `buildx bake --print` evaluate the job's bake files, in an empty folder that holds only them
// and with only the job's `env` and `vars` set. A plain Dockerfile needs no buildx. `read` gives a
// file of the repository. `buildx` is the program; empty means the one that is installed.
// Thread-safe.
absl::StatusOr<Evaluation> EvaluateBake(const pipeline::Job& job, const pipeline::FileReader& read,
                                        const std::string& buildx);

// Gives "host/name@sha256:…" for an image's name.
using ImagePinner = std::function<absl::StatusOr<std::string>(const std::string& name)>;

// Finds every image that the target's stage is built from, in its Dockerfile and its named
// contexts, and rewrites the definition so that BuildKit takes the pinned one. `read` gives a file
// of the job's workspace.
absl::Status PinBaseImages(v1::BakeTarget& target, const pipeline::FileReader& read,
                           const ImagePinner& pin);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_BAKE_H_
