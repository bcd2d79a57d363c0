// The answer of `diff`, for people.

#ifndef CLIENT_REPORT_COMPARISON_H_
#define CLIENT_REPORT_COMPARISON_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/comparison.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

struct RunComparison {
  v1::Run before;
  v1::Run after;
  std::vector<v1::JobComparison> jobs;
};

// Printable text, with up to `limit` lines in each list of differences, or all if that is zero.
std::string ComparisonText(const RunComparison& comparison, int limit, absl::Time now,
                           const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_COMPARISON_H_
