// Test reports and summaries, as all three programs see them.

#ifndef COMMON_API_REPORTS_H_
#define COMMON_API_REPORTS_H_

#include <string>
#include <vector>

#include "buildml/v1/work.pb.h"
#include "common/base/units.h"

namespace buildml {

// TestReport.failures starts with up to this many tests that failed in the attempt. Up to as many
// again follow, which passed in it and are flaky.
inline constexpr int kMostListedTests = 100;
inline constexpr Bytes kMaxPassedNames = MiB(64);
inline constexpr Bytes kMaxSummary = MiB(1);

// Every blob that an outcome names: its outputs, its summary and the names of its passed tests. The
// pointers are into `outcome`.
std::vector<const v1::File*> BlobsOf(const v1::Outcome& outcome);

// How many of the first `report.failures()` failed in the attempt itself.
int ListedFailures(const v1::TestReport& report);
// The counts as a phrase, such as "40 passed, 2 failed, 1 flaky".
std::string TestCountsPhrase(const v1::TestReport& report);
// The state of `report.failures(index)`: "failed", "flaky", or "failed, flaky" for a test that has
// passed in another attempt.
std::string TestStateWord(const v1::TestReport& report, int index);

}  // namespace buildml

#endif  // COMMON_API_REPORTS_H_
