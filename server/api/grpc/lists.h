// The API's paged lists. Each has its call's errors, and leaves out what `caller` may not see.

#ifndef SERVER_API_GRPC_LISTS_H_
#define SERVER_API_GRPC_LISTS_H_

#include "server/access/auth/caller.h"
#include "server/main/server.h"

namespace buildml::server {

absl::StatusOr<v1::ListRunsResponse> ServeListRuns(Core& core, const Caller& caller,
                                                   const v1::ListRunsRequest& request);
absl::StatusOr<v1::ListJobsResponse> ServeListJobs(Core& core, const v1::ListJobsRequest& request);
absl::StatusOr<v1::ListAgentsResponse> ServeListAgents(Core& core, const Caller& caller,
                                                       const v1::ListAgentsRequest& request);
absl::StatusOr<v1::ListResultsResponse> ServeListResults(Core& core, const Caller& caller,
                                                         const v1::ListResultsRequest& request);
absl::StatusOr<v1::ListSecretsResponse> ServeListSecrets(Core& core,
                                                         const v1::ListSecretsRequest& request);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_LISTS_H_
