#include "server/storage/db/test_history.h"

#include <set>

#include "common/api/terms.h"
#include "server/storage/db/database.h"

namespace buildml::server {

absl::StatusOr<std::vector<v1::FailedTest>> FailuresOnSameInputs(Database& database,
                                                                 ExecutionId id) {
  std::vector<v1::FailedTest> failures;
  RETURN_IF_ERROR(database.Query(
      "SELECT record FROM execution_plans CROSS JOIN executions ON id = execution_id "
      "WHERE inputs_digest = (SELECT inputs_digest FROM execution_plans WHERE execution_id = ?1) "
      "AND scope IN (?2, (SELECT scope FROM execution_plans WHERE execution_id = ?1)) "
      "ORDER BY execution_id DESC LIMIT 50",
      {Raw(id), kProtectedScope}, [&failures](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(const auto record, row.Parse<records::ExecutionRecord>(0));
        for (int index = record.attempts_size() - 1; index >= 0; --index) {
          const auto& listed = record.attempts(index).outcome().tests().failures();
          failures.insert(failures.end(), listed.begin(), listed.end());
        }
        return absl::OkStatus();
      }));
  return failures;
}

absl::Status MarkKnownFlakyTests(Database& database, ExecutionId id, v1::TestReport& report) {
  if (report.failed() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<v1::FailedTest> known, FailuresOnSameInputs(database, id));
  std::set<absl::string_view> flaky;
  for (const v1::FailedTest& test : known) {
    if (test.flaky()) flaky.insert(test.name());
  }
  for (v1::FailedTest& test : *report.mutable_failures()) {
    if (flaky.contains(test.name())) test.set_flaky(true);
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
