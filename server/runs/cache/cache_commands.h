// CacheService's calls on single results. Each blocks, and has that call's errors.

#ifndef SERVER_RUNS_CACHE_CACHE_COMMANDS_H_
#define SERVER_RUNS_CACHE_CACHE_COMMANDS_H_

#include "buildml/v1/cache.pb.h"
#include "server/loop/loop.h"

namespace buildml::server {

absl::StatusOr<v1::GetResultsResponse> GetResults(Readers& readers,
                                                  const v1::GetResultsRequest& request);
absl::StatusOr<v1::EvictResultsResponse> EvictResults(Readers& readers, Loop& loop,
                                                      const v1::EvictResultsRequest& request);

}  // namespace buildml::server

#endif  // SERVER_RUNS_CACHE_CACHE_COMMANDS_H_
