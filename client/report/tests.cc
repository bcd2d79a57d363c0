#include "client/report/tests.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/report/phrases.h"
#include "common/api/reports.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr int kTestsInBrief = 10;
constexpr size_t kBriefMessageColumns = 100;

std::string TestTitle(const v1::TestReport& report, int index, const Canvas& canvas) {
  const v1::FailedTest& test = report.failures(index);
  return absl::StrCat(
      "  ", canvas.Paint(test.flaky() ? Style::kYellow : Style::kRed, TestStateWord(report, index)),
      "  ", Printable(test.name()));
}

std::string ProblemLines(const v1::TestReport& report) {
  std::string text;
  for (const std::string& problem : report.problems()) text += Indented(problem, 2);
  return text;
}

std::string CountsLine(const std::string& title, const v1::TestReport& report,
                       const Canvas& canvas) {
  return absl::StrCat(canvas.Paint(Style::kBold, Printable(title)), ": ", TestCountsPhrase(report),
                      "\n");
}

}  // namespace

std::string BriefTestLines(const v1::TestReport& report, const Canvas& canvas) {
  std::string text = ProblemLines(report);
  const int shown = std::min(report.failures_size(), kTestsInBrief);
  for (int index = 0; index < shown; ++index) {
    const std::string message = Printable(
        absl::StrReplaceAll(report.failures(index).message(), {{"\n", " "}, {"\t", " "}}));
    absl::StrAppend(&text, TestTitle(report, index, canvas), message.empty() ? "" : ": ",
                    CutEnd(message, kBriefMessageColumns), "\n");
  }
  const int more = report.failures_size() - shown + report.failed() - ListedFailures(report);
  if (more > 0) absl::StrAppend(&text, "  and ", more, " more; see `why`\n");
  return text;
}

std::string TestsText(const std::vector<v1::Job>& jobs, const Canvas& canvas) {
  std::string text;
  for (const v1::Job& job : jobs) {
    if (!job.has_tests()) continue;
    absl::StrAppend(&text, CountsLine("Tests of " + job.name(), job.tests(), canvas),
                    BriefTestLines(job.tests(), canvas));
  }
  return text.empty() ? "" : "\n" + text;
}

std::string JobTestsText(const v1::Job& job, const Canvas& canvas) {
  if (!job.has_tests()) return "";
  const v1::TestReport& report = job.tests();
  std::string text = absl::StrCat("\n", CountsLine("Tests", report, canvas), ProblemLines(report));
  for (int index = 0; index < report.failures_size(); ++index) {
    absl::StrAppend(&text, TestTitle(report, index, canvas), "\n",
                    Indented(report.failures(index).message(), 6));
  }
  const int unlisted = report.failed() - ListedFailures(report);
  if (unlisted > 0) absl::StrAppend(&text, "  and ", unlisted, " more that failed\n");
  return text;
}

std::string SummaryText(const v1::Job& job, const std::string& markdown, size_t most_lines,
                        const Canvas& canvas) {
  const std::vector<std::string> lines =
      absl::StrSplit(PrintableLines(absl::StripTrailingAsciiWhitespace(markdown)), '\n');
  std::string text =
      absl::StrCat("\n", canvas.Paint(Style::kBold, "Summary of " + Printable(job.name())), ":\n");
  // The bar keeps a job's text from passing for the program's own.
  for (size_t i = 0; i < std::min(lines.size(), most_lines); ++i) {
    absl::StrAppend(&text, "  |", lines[i].empty() ? "" : " ", lines[i], "\n");
  }
  if (lines.size() > most_lines) {
    absl::StrAppend(&text, "  and ", lines.size() - most_lines, " more; `why` prints every line\n");
  }
  return text;
}

}  // namespace buildml::client
