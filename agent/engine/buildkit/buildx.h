// Finding the buildx program, and making its commands.

#ifndef AGENT_ENGINE_BUILDKIT_BUILDX_H_
#define AGENT_ENGINE_BUILDKIT_BUILDX_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/engine/buildkit/docker_config.h"
#include "agent/os/interrupt.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

class Buildx {
 public:
  // Tries `program`, or if that is empty "docker buildx" and then docker-buildx. It rewrites the
  // Docker config folder `config`.
  static absl::StatusOr<Buildx> Find(const std::string& program, const Path& config,
                                     absl::Duration timeout, const Cancelled& cancelled);

  // The words that start it.
  const std::vector<std::string>& argv() const { return argv_; }
  // Whether "buildx bake" is new enough to have the flag.
  bool HasFlag(const std::string& flag) const;
  // A command that reads no settings but those of the Docker config folder `config`.
  Command MakeCommand(const Path& config, const std::vector<std::string>& arguments) const;
  // The same for "buildx bake", which may use files under `allowed`.
  Command BakeCommand(const Path& config, const Path& allowed) const;

 private:
  explicit Buildx(std::vector<std::string> argv) : argv_(std::move(argv)) {}

  std::vector<std::string> argv_;
  // The output of "bake --help".
  std::string help_;
};

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_BUILDKIT_BUILDX_H_
