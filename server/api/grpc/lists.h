// The API's paged lists. Each has its call's errors, and leaves out what `caller` may not see.

#ifndef SERVER_API_GRPC_LISTS_H_
#define SERVER_API_GRPC_LISTS_H_

#include "buildml/v1/cache.pb.h"
#include "buildml/v1/fleet.pb.h"
#include "buildml/v1/runs.pb.h"
#include "buildml/v1/secrets.pb.h"
#include "server/access/auth/caller.h"
#include "server/loop/loop.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

absl::StatusOr<v1::ListRunsResponse> ServeListRuns(Readers& readers, const Caller& caller,
                                                   const v1::ListRunsRequest& request);
absl::StatusOr<v1::ListJobsResponse> ServeListJobs(Readers& readers,
                                                   const v1::ListJobsRequest& request);
absl::StatusOr<v1::ListAgentsResponse> ServeListAgents(Loop& loop, const Caller& caller,
                                                       const v1::ListAgentsRequest& request);
absl::StatusOr<v1::ListResultsResponse> ServeListResults(Readers& readers, const Caller& caller,
                                                         const v1::ListResultsRequest& request);
absl::StatusOr<v1::ListSecretsResponse> ServeListSecrets(Readers& readers,
                                                         const v1::ListSecretsRequest& request);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_LISTS_H_
