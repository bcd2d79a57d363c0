#include "server/runs/cache/cache_commands.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/results.h"

namespace buildml::server {
namespace {

constexpr size_t kShortestKey = 6;

// The stored results that match `filter`. With `by_key`, the filter's key, which may be a prefix,
// must match exactly one key.
absl::StatusOr<std::vector<StoredResult>> Matching(Database& database,
                                                   const v1::ResultFilter& filter, bool by_key) {
  const std::string& key = filter.key();
  if (by_key && (key.size() < kShortestKey || !IsHex(key, key.size()))) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", key, "\" is not a key; give at least its first 6 hex digits"));
  }
  ASSIGN_OR_RETURN(
      std::vector<StoredResult> results,
      ListResults(database, filter, ExecutionId{std::numeric_limits<int64_t>::max()}, -1));
  if (!by_key) return results;
  if (results.empty()) return absl::NotFoundError(absl::StrCat("no result has the key ", key));
  for (const StoredResult& stored : results) {
    if (stored.result.key() == results.front().result.key()) continue;
    return absl::InvalidArgumentError(absl::StrCat("several keys start with ", key));
  }
  return results;
}

}  // namespace

absl::StatusOr<v1::GetResultsResponse> GetResults(Readers& readers,
                                                  const v1::GetResultsRequest& request) {
  v1::ResultFilter filter;
  filter.set_key(request.key());
  v1::GetResultsResponse response;
  RETURN_IF_ERROR(readers.Read([&](Database& database) -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<StoredResult> results, Matching(database, filter, true));
    for (const StoredResult& stored : results) {
      ASSIGN_OR_RETURN(const auto plan, ReadExecutionPlan(database, stored.id));
      ASSIGN_OR_RETURN(const auto record, ReadExecution(database, stored.id));
      v1::Result& result = *response.add_results() = stored.result;
      *result.mutable_parts() = plan.parts();
      *result.mutable_outcome() = record.outcome();
    }
    return absl::OkStatus();
  }));
  return response;
}

absl::StatusOr<v1::EvictResultsResponse> EvictResults(Readers& readers, Loop& loop,
                                                      const v1::EvictResultsRequest& request) {
  const v1::ResultFilter& filter = request.filter();
  if (filter.ByteSizeLong() == 0 && !request.all()) {
    return absl::InvalidArgumentError("say which results to evict, or ask for all of them");
  }
  ASSIGN_OR_RETURN(const std::vector<StoredResult> results,
                   readers.Get(Matching, filter, !filter.key().empty()));
  v1::EvictResultsResponse response;
  RETURN_IF_ERROR(loop.Call([&](LoopContext& ctx) -> absl::Status {
    for (const StoredResult& stored : results) {
      ASSIGN_OR_RETURN(const bool dropped, DropResult(ctx.database, stored.id));
      if (dropped) response.set_evicted(response.evicted() + 1);
    }
    return absl::OkStatus();
  }));
  return response;
}

}  // namespace buildml::server
