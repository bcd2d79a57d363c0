// CacheService's calls on single results. Each blocks, and has that call's errors.

#ifndef SERVER_CONTROL_CACHE_COMMANDS_H_
#define SERVER_CONTROL_CACHE_COMMANDS_H_

#include "server/control/core.h"

namespace buildml::server {

absl::StatusOr<v1::GetResultsResponse> GetResults(Core& core, const v1::GetResultsRequest& request);
absl::StatusOr<v1::EvictResultsResponse> EvictResults(Core& core,
                                                      const v1::EvictResultsRequest& request);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_CACHE_COMMANDS_H_
