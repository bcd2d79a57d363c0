// RepoService's calls. Each blocks, and has that call's errors.

#ifndef SERVER_CONTROL_REPO_COMMANDS_H_
#define SERVER_CONTROL_REPO_COMMANDS_H_

#include <functional>

#include "server/control/core.h"

namespace buildml::server {

absl::StatusOr<v1::Repo> AddRepo(Core& core, const v1::AddRepoRequest& request);
absl::StatusOr<v1::IdentifyTreeResponse> DescribeTree(Core& core,
                                                      const v1::IdentifyTreeRequest& request);
// `next` reads the stream's next message, and is false at its end.
absl::Status ReceiveTree(Core& core, const std::function<bool(v1::UploadTreeRequest&)>& next);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_REPO_COMMANDS_H_
