#include "server/control/results.h"

#include "absl/algorithm/container.h"
#include "server/store/executions.h"
#include "server/store/results.h"

namespace buildml::server {

absl::StatusOr<ResultSearch> SearchResults(Database& database, const BlobStore& blobs,
                                           const LogStore& logs,
                                           const records::ExecutionPlan& plan) {
  ResultSearch search;
  ASSIGN_OR_RETURN(const std::vector<ExecutionId> ids,
                   FindResults(database, plan.key(), plan.spec().scope()));
  for (const ExecutionId id : ids) {
    ASSIGN_OR_RETURN(records::ExecutionRecord record, ReadExecution(database, id));
    const bool is_whole =
        logs.Size(record.final_attempt_id()) >= record.outcome().log_bytes() &&
        absl::c_all_of(record.outcome().outputs(), [&blobs](const v1::File& file) {
          return blobs.Has(file.sha256(), file.size());
        });
    if (!is_whole) {
      search.damaged.push_back(id);
    } else if (!search.whole) {
      search.whole = std::move(record);
    }
  }
  return search;
}

}  // namespace buildml::server
