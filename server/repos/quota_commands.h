// Setting and clearing quotas. The errors are those of QuotaService.

#ifndef SERVER_REPOS_QUOTA_COMMANDS_H_
#define SERVER_REPOS_QUOTA_COMMANDS_H_

#include "server/loop/loop.h"
#include "server/scheduler/quotas.h"

namespace buildml::server {

// kInvalidArgument unless the owner has a kind, and a name that is fit to show.
absl::StatusOr<OwnerId> CheckQuotaOwner(const v1::QuotaOwner& owner);

absl::Status SetQuota(Loop& loop, const v1::SetQuotaRequest& request);
absl::Status ClearQuota(Loop& loop, const v1::ClearQuotaRequest& request);

}  // namespace buildml::server

#endif  // SERVER_REPOS_QUOTA_COMMANDS_H_
