#include "common/api/reports.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace buildml {

std::vector<const v1::File*> BlobsOf(const v1::Outcome& outcome) {
  std::vector<const v1::File*> blobs;
  blobs.reserve(outcome.outputs_size());
  for (const v1::File& file : outcome.outputs()) blobs.push_back(&file);
  if (outcome.has_summary()) blobs.push_back(&outcome.summary());
  if (outcome.tests().has_passed_names()) blobs.push_back(&outcome.tests().passed_names());
  return blobs;
}

int ListedFailures(const v1::TestReport& report) {
  return std::max(0, std::min({report.failed(), report.failures_size(), kMostListedTests}));
}

std::string TestCountsPhrase(const v1::TestReport& report) {
  const auto flaky =
      static_cast<int>(std::ranges::count(report.failures(), true, &v1::FailedTest::flaky));
  std::string text;
  for (const auto& [count, word] : {std::pair(report.passed(), "passed"),
                                    {report.failed(), "failed"},
                                    {report.skipped(), "skipped"},
                                    {flaky, "flaky"}}) {
    if (count > 0) absl::StrAppend(&text, text.empty() ? "" : ", ", count, " ", word);
  }
  return text.empty() ? "no tests" : text;
}

std::string TestStateWord(const v1::TestReport& report, int index) {
  if (index >= ListedFailures(report)) return "flaky";
  return report.failures(index).flaky() ? "failed, flaky" : "failed";
}

}  // namespace buildml
