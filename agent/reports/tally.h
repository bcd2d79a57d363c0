// Adding up an attempt's JUnit files into one report of bounded size. No I/O.

#ifndef AGENT_REPORTS_TALLY_H_
#define AGENT_REPORTS_TALLY_H_

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

class TestTally {
 public:
  // Hides secrets in a text. It is given whole texts, after XML's escapes are undone.
  using Mask = std::function<std::string(absl::string_view)>;

  explicit TestTally(Mask mask) : mask_(std::move(mask)) {}

  // Adds the file at `path` in the workspace. After an error, none of its tests count.
  absl::Status Add(const std::string& path, absl::string_view xml);

  // The report, without `passed_names` and `problems`.
  v1::TestReport Report() const;
  // The content of TestReport.passed_names. It leaves out a test that failed in any file.
  std::string PassedNames() const;

 private:
  std::string ShownName(const std::string& name) const;
  std::string ShownMessage(const std::string& message) const;
  bool OnlyPassed(const std::string& name) const;

  const Mask mask_;
  size_t tests_ = 0;
  v1::TestReport report_;
  // These hold names as they are shown.
  std::set<std::string> passed_;
  std::set<std::string> failed_;
  // The tests that were run again after a failure, each with that failure's message.
  std::map<std::string, std::string> retried_;
};

}  // namespace buildml::agent

#endif  // AGENT_REPORTS_TALLY_H_
