// How the Pod of a bake job differs from pod_contract.h. Its container `job` is of BuildKit's
// rootless image, and mounts one folder, whose files are named here.

#ifndef COMMON_API_POD_BUILDER_CONTRACT_H_
#define COMMON_API_POD_BUILDER_CONTRACT_H_

#include <string>
#include <vector>

namespace buildml::pod_contract {

// The folder's name in kSharedFolder, and its path in `job`.
inline constexpr char kBuilderFolder[] = "buildkit";
inline constexpr char kBuilderMount[] = "/buildml/buildkit";
// The user of BuildKit's rootless image.
inline constexpr int kBuilderUser = 1000;

// The container makes this file once it has started, and BuildKit the socket.
inline constexpr char kBuilderIsWaiting[] = "waiting";
inline constexpr char kBuilderSocket[] = "socket";
// The agent makes these: the end of buildkitd.toml, a named pipe for what BuildKit prints, and last
// a named pipe that it holds open for as long as BuildKit is to run.
inline constexpr char kBuilderSettings[] = "registries.toml";
inline constexpr char kBuilderOutput[] = "output";
inline constexpr char kBuilderLife[] = "life";
// In the output's last line, unless the whole container was killed.
inline constexpr char kBuilderExited[] = "buildkitd exited with status";

// The `command` of `job`. It has "$" in it, which a manifest must escape.
std::vector<std::string> BuilderCommand();

}  // namespace buildml::pod_contract

#endif  // COMMON_API_POD_BUILDER_CONTRACT_H_
