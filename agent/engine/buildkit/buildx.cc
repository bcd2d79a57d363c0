#include "agent/engine/buildkit/buildx.h"

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {

absl::StatusOr<Buildx> Buildx::Find(const std::string& program, const Path& config,
                                    absl::Duration timeout, const Cancelled& cancelled) {
  RETURN_IF_ERROR(WriteDockerConfig(config, {}));
  std::vector<std::vector<std::string>> candidates = {{program}};
  if (program.empty())
    candidates = {std::vector<std::string>{"docker", "buildx"}, {"docker-buildx"}};
  for (std::vector<std::string>& argv : candidates) {
    Buildx buildx(std::move(argv));
    const Command command = buildx.MakeCommand(config, {"bake", "--help"});
    buildx.help_ = RunChecked(command, {.timeout = timeout, .cancelled = cancelled}).value_or("");
    // Looks for a flag of bake in the text, because Docker answers --help even for a plugin that it
    // lacks.
    if (buildx.HasFlag("--metadata-file")) return buildx;
  }
  return absl::UnavailableError(program.empty() ? "buildx is not installed"
                                                : Printable(program) + " is not a working buildx");
}

bool Buildx::HasFlag(const std::string& flag) const { return absl::StrContains(help_, flag); }

Command Buildx::MakeCommand(const Path& config, const std::vector<std::string>& arguments) const {
  Command command = {.argv = argv_, .env = DockerEnvironment(config), .inherit_env = false};
  // Keeps git details out of the image, which may be reused for other commits.
  command.env["BUILDX_GIT_INFO"] = "false";
  command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
  return command;
}

Command Buildx::BakeCommand(const Path& config, const Path& allowed) const {
  Command command = MakeCommand(config, {"bake"});
  // Newer versions of buildx refuse paths outside their working folder without --allow.
  if (HasFlag("--allow")) command.argv.push_back("--allow=fs=" + allowed.string());
  return command;
}

}  // namespace buildml::agent
