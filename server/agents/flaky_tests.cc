#include "server/agents/flaky_tests.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "common/api/reports.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/test_history.h"

namespace buildml::server {
namespace {

absl::StatusOr<std::vector<v1::FailedTest>> EarlierFailures(Database& database,
                                                            const v1::AttemptReport& report) {
  const ExecutionId id{report.execution_id()};
  ASSIGN_OR_RETURN(const records::ExecutionRecord record, ReadExecution(database, id));
  // The execution's id is only the agent's word, and must not lead to another job's failures.
  if (std::ranges::count(record.attempts(), report.attempt_id(), &v1::Attempt::id) == 0) {
    return std::vector<v1::FailedTest>();
  }
  return FailuresOnSameInputs(database, id);
}

}  // namespace

absl::Status AddFlakyTests(Readers& readers, BlobStore& blobs, v1::AttemptReport& report) {
  const v1::Outcome& outcome = report.outcome();
  const v1::File& names = outcome.tests().passed_names();
  // Whoever entered the job with a shell may have changed its inputs.
  if (report.execution_id() == 0 || outcome.entered() || names.size() == 0 ||
      names.size() > kMaxPassedNames.count()) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::vector<v1::FailedTest> earlier, readers.Get(EarlierFailures, report));
  absl::flat_hash_map<absl::string_view, const v1::FailedTest*> by_name;
  for (const v1::FailedTest& test : earlier) by_name.try_emplace(test.name(), &test);
  for (const v1::FailedTest& listed : outcome.tests().failures()) by_name.erase(listed.name());
  if (by_name.empty()) return absl::OkStatus();

  std::string passed;
  RETURN_IF_ERROR(blobs.Read(names.sha256(), 0, [&passed](absl::string_view bytes) {
    passed.append(bytes.data(), bytes.size());
    return absl::OkStatus();
  }));
  v1::TestReport& tests = *report.mutable_outcome()->mutable_tests();
  const int most = ListedFailures(tests) + kMostListedTests;
  for (const absl::string_view name : absl::StrSplit(passed, '\n', absl::SkipEmpty())) {
    if (tests.failures_size() >= most) break;
    const auto failed = by_name.extract(name);
    if (!failed.empty()) (*tests.add_failures() = *failed.mapped()).set_flaky(true);
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
