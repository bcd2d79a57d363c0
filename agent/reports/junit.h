// Reading one JUnit XML file, in the dialects that docs/reports.md lists. No I/O.

#ifndef AGENT_REPORTS_JUNIT_H_
#define AGENT_REPORTS_JUNIT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/units.h"

namespace buildml::agent {

inline constexpr Bytes kMaxJunitFile = MiB(128);
inline constexpr size_t kMaxTests = 1'000'000;

// One test of a file, however many entries it has there. Its texts are neither masked nor cut.
struct JunitTest {
  enum class Result : uint8_t { kSkipped, kPassed, kFailed };

  // "CLASS.NAME", or as much of that as the file gives.
  std::string name;
  Result result = Result::kSkipped;
  // Whether the test's runner ran it again after a failure.
  bool retried = false;
  // The text of its first failure. Empty if the file has none.
  std::string message;
};

// The tests in the order of their first entries. Every error is kInvalidArgument, and does not name
// the file. No entity is expanded, and nothing outside `xml` is read.
absl::StatusOr<std::vector<JunitTest>> ParseJunit(absl::string_view xml);

}  // namespace buildml::agent

#endif  // AGENT_REPORTS_JUNIT_H_
