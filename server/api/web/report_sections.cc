#include "server/api/web/report_sections.h"

#include "absl/strings/str_cat.h"
#include "common/api/reports.h"

namespace buildml::server::web {

Html TestsSection(const v1::TestReport& report) {
  Html content = Tag("p", TestCountsPhrase(report));
  for (const std::string& problem : report.problems()) content += Tag("p", "reason", problem);
  Html rows;
  for (int index = 0; index < report.failures_size(); ++index) {
    const v1::FailedTest& test = report.failures(index);
    const char* const classes = test.flaky() ? "badge flaky" : "badge failed";
    rows += TableRow({Tag("span", classes, TestStateWord(report, index)),
                      Tag("div", "reason", Tag("code", test.name())) +
                          Tag("div", "reason dim", test.message())});
  }
  content += Table({"State", "Test"}, rows);
  if (const int unlisted = report.failed() - ListedFailures(report); unlisted > 0) {
    content += Tag("p", "dim", absl::StrCat(unlisted, " more failed."));
  }
  return Section("Tests", content);
}

Html SummarySection(const std::string& markdown) {
  return Section("Summary", Tag("pre", "summary", markdown));
}

}  // namespace buildml::server::web
