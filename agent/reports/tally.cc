#include "agent/reports/tally.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/reports/junit.h"
#include "common/api/reports.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr size_t kLongestTestName = 300;
constexpr size_t kLongestTestMessage = 400;

// Printable lines of `text`, cut between characters if they are longer than `most` bytes.
std::string CutLines(absl::string_view text, size_t most) {
  // The margin keeps a character that is cut here out of the part that is kept.
  std::string lines = PrintableLines(text.substr(0, most + 8));
  if (lines.size() <= most) return lines;
  lines.resize(most);
  while (!IsUtf8(lines)) lines.pop_back();
  return lines + "...";
}

}  // namespace

absl::Status TestTally::Add(const std::string& path, absl::string_view xml) {
  ASSIGN_OR_RETURN(const std::vector<JunitTest> tests, ParseJunit(xml));
  if (tests_ + tests.size() > kMaxTests) {
    return absl::InvalidArgumentError(
        absl::StrCat("the reports are past the limit of ", kMaxTests, " tests"));
  }
  tests_ += tests.size();
  // Bazel keeps the reports of the tries that it repeated in this folder.
  const bool was_repeated = absl::StrContains("/" + path, "/test_attempts/attempt_");
  for (const JunitTest& test : tests) {
    const std::string name = ShownName(test.name);
    const bool failed = test.result == JunitTest::Result::kFailed;
    const bool retried = was_repeated ? failed : test.retried && !failed;
    if (retried && !retried_.contains(name)) {
      const bool has_room = std::ssize(retried_) < kMostListedTests;
      retried_[name] = has_room ? ShownMessage(test.message) : "";
    }
    if (was_repeated) continue;
    if (test.result == JunitTest::Result::kPassed) {
      report_.set_passed(report_.passed() + 1);
      passed_.insert(name);
    } else if (failed) {
      report_.set_failed(report_.failed() + 1);
      failed_.insert(name);
      if (report_.failures_size() == kMostListedTests) continue;
      v1::FailedTest& failure = *report_.add_failures();
      failure.set_name(name);
      failure.set_message(ShownMessage(test.message));
    } else {
      report_.set_skipped(report_.skipped() + 1);
    }
  }
  return absl::OkStatus();
}

v1::TestReport TestTally::Report() const {
  v1::TestReport report = report_;
  for (const auto& [name, message] : retried_) {
    if (report.failures_size() - report_.failures_size() == kMostListedTests) break;
    if (!OnlyPassed(name)) continue;
    v1::FailedTest& flaky = *report.add_failures();
    flaky.set_name(name);
    flaky.set_message(message);
    flaky.set_flaky(true);
  }
  return report;
}

std::string TestTally::PassedNames() const {
  std::string lines;
  for (const std::string& name : passed_) {
    if (std::ssize(lines) + std::ssize(name) >= kMaxPassedNames.count()) break;
    if (OnlyPassed(name)) absl::StrAppend(&lines, name, "\n");
  }
  return lines;
}

bool TestTally::OnlyPassed(const std::string& name) const {
  return passed_.contains(name) && !failed_.contains(name);
}

std::string TestTally::ShownName(const std::string& name) const {
  std::string shown = Printable(mask_(name));
  if (shown.size() <= kLongestTestName) return shown;
  // The digest tells apart tests whose names differ only near their ends.
  return absl::StrCat(CutLines(shown, kLongestTestName), Sha256Hex(shown).substr(0, 12));
}

std::string TestTally::ShownMessage(const std::string& message) const {
  return CutLines(mask_(message), kLongestTestMessage);
}

}  // namespace buildml::agent
