// Looking for a stored result whose files, images and log all still exist.

#ifndef SERVER_RUNS_CACHE_RESULT_SEARCH_H_
#define SERVER_RUNS_CACHE_RESULT_SEARCH_H_

#include <optional>
#include <vector>

#include "server/plan/jobs/plan_deps.h"
#include "server/plan/jobs/planning_calls.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"

namespace buildml::server {

struct ResultSearch {
  // The first result that the plan's scope may read and that has lost nothing.
  std::optional<records::ExecutionRecord> whole;
  // Results that have lost a file, an image or their log.
  std::vector<ExecutionId> damaged;
};

inline constexpr char kDamagedResult[] =
    "a file, an image or the log of its stored result was missing";

// The search reads the disk, so never call it from the loop's thread. It asks registries through
// `calls`, so its answer may be yet to come.
absl::StatusOr<ResultSearch> SearchResults(const PlanDeps& deps, PlanningCalls& calls,
                                           const BlobStore& blobs, const LogStore& logs,
                                           const records::ExecutionPlan& plan);

}  // namespace buildml::server

#endif  // SERVER_RUNS_CACHE_RESULT_SEARCH_H_
