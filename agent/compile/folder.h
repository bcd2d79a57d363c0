// Making the folder that common/api/compile_folder.h describes.

#ifndef AGENT_COMPILE_FOLDER_H_
#define AGENT_COMPILE_FOLDER_H_

#include "absl/status/status.h"
#include "agent/state/job.h"
#include "buildml/v1/host.pb.h"

namespace buildml::agent {

// The file of Bazel's settings in the folder. It has one line.
inline constexpr char kBazelrc[] = "bazelrc";

// Makes `job.folder.compile()` for a job with `compile` that runs on `host`, and does nothing for
// another job. The launch's workdir and caches must be set. The attempt adds the socket later.
absl::Status MakeCompileFolder(const Job& job, const v1::Host& host);

// Points the Bazel of a host job at the socket, by a path that is short enough for a socket's
// address. That path works for as long as the calling process keeps the descriptor.
absl::StatusOr<Fd> WriteHostBazelrc(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_COMPILE_FOLDER_H_
