// RepoService's calls. Each blocks, and has that call's errors.

#ifndef SERVER_CONTROL_REPO_COMMANDS_H_
#define SERVER_CONTROL_REPO_COMMANDS_H_

#include <functional>

#include "server/control/core.h"

namespace buildml::server {

// Notified when a repository has been added, changed or removed.
inline constexpr char kReposTopic[] = "repositories";

absl::StatusOr<v1::Repo> AddRepo(Core& core, const v1::AddRepoRequest& request);
absl::StatusOr<v1::Repo> UpdateRepo(Core& core, const v1::UpdateRepoRequest& request);
absl::Status RemoveRepo(Core& core, const std::string& name);
absl::StatusOr<v1::IdentifyTreeResponse> DescribeTree(Core& core,
                                                      const v1::IdentifyTreeRequest& request);
// `next` reads the stream's next message, and is false at its end. `permit` may refuse the
// repository that the first one names.
absl::Status ReceiveTree(Core& core, const std::function<bool(v1::UploadTreeRequest&)>& next,
                         const std::function<absl::Status(const std::string&)>& permit);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_REPO_COMMANDS_H_
