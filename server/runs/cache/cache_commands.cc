#include "server/runs/cache/cache_commands.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/results.h"

namespace buildml::server {
namespace {

constexpr size_t kShortestKey = 6;
constexpr ExecutionId kPastEveryResult{std::numeric_limits<int64_t>::max()};
// A key has a result in each scope that built it, and each comes with all the parts of the key.
constexpr int64_t kMostResultsOfKey = 100;
// The results that one event of the loop drops.
constexpr int64_t kEvictedAtOnce = 200;

// Checks that the filter's key, which may be a prefix, matches exactly one key.
absl::Status CheckKeyOf(Database& database, const v1::ResultFilter& filter) {
  const std::string& key = filter.key();
  if (key.size() < kShortestKey || !IsHex(key, key.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", key, "\" is not a key; give at least its first 6 hex digits"));
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> keys, FirstMatchingKeys(database, filter, 2));
  if (keys.empty()) return absl::NotFoundError(absl::StrCat("no result has the key ", key));
  if (keys.size() == 1) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("several keys start with ", key));
}

}  // namespace

absl::StatusOr<v1::GetResultsResponse> GetResults(Readers& readers,
                                                  const v1::GetResultsRequest& request) {
  v1::ResultFilter filter;
  filter.set_key(request.key());
  v1::GetResultsResponse response;
  RETURN_IF_ERROR(readers.Read([&](Database& database) -> absl::Status {
    RETURN_IF_ERROR(CheckKeyOf(database, filter));
    ASSIGN_OR_RETURN(const std::vector<StoredResult> results,
                     ListResults(database, filter, kPastEveryResult, kMostResultsOfKey));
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
  if (!filter.key().empty()) {
    RETURN_IF_ERROR(readers.Read([&](Database& database) { return CheckKeyOf(database, filter); }));
  }
  v1::EvictResultsResponse response;
  // Going from the newest down, the call ends however fast new results come.
  for (ExecutionId before = kPastEveryResult;;) {
    ASSIGN_OR_RETURN(const std::vector<ExecutionId> ids,
                     readers.Get(ListMatchingResultIds, filter, before, kEvictedAtOnce));
    if (ids.empty()) return response;
    RETURN_IF_ERROR(loop.Call([&](LoopContext& ctx) -> absl::Status {
      for (const ExecutionId id : ids) {
        ASSIGN_OR_RETURN(const bool dropped, DropResult(ctx.database, id));
        if (dropped) response.set_evicted(response.evicted() + 1);
      }
      return absl::OkStatus();
    }));
    before = ids.back();
  }
}

}  // namespace buildml::server
