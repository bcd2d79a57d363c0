// Jobs' test reports and summaries, for people. Every text that comes back is printable.

#ifndef CLIENT_REPORT_TESTS_H_
#define CLIENT_REPORT_TESTS_H_

#include <string>
#include <vector>

#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// Indented lines for the report's problems and for its first few failed or flaky tests, one each.
std::string BriefTestLines(const v1::TestReport& report, const Canvas& canvas);
// For `show`: the counts and the BriefTestLines of each job that has a report.
std::string TestsText(const std::vector<v1::Job>& jobs, const Canvas& canvas);
// For `why`: every listed test with its whole message. Empty for a job without a report.
std::string JobTestsText(const v1::Job& job, const Canvas& canvas);

// The first `most_lines` lines of the job's summary, under a heading.
std::string SummaryText(const v1::Job& job, const std::string& markdown, size_t most_lines,
                        const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_TESTS_H_
