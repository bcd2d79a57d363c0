#include "tests/sim/commits.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "tests/sim/random.h"

namespace buildml::sim {
namespace {

constexpr absl::Duration kMeanGap = absl::Seconds(2320);
// Below 1, so short gaps and long ones are both commoner than chance would make them.
constexpr double kGapShape = 0.83;
constexpr std::array kRateByWeekday = {1.18, 1.18, 1.18, 1.18, 1.18, 0.55, 0.55};

using Cells = std::vector<absl::string_view>;

Commit DrawCommit(absl::Duration time, Random& random) {
  Commit commit = {.time = time, .native = random.Chance(0.073), .rust = random.Chance(0.054)};
  commit.base_image = random.Chance(commit.native ? 0.105 : 0.046);
  const bool other = commit.native || commit.rust || commit.base_image;
  double python = 0.78;
  if (commit.native) python = 0.6;
  if (commit.base_image) python = 0.33;
  if (commit.rust) python = 0.19;
  commit.python = random.Chance(python);
  commit.tests = random.Chance(other && !commit.python ? 0.1 : 0.555);
  return commit;
}

absl::StatusOr<int> Cell(const Cells& header, const Cells& row, absl::string_view name) {
  const size_t column = std::find(header.begin(), header.end(), name) - header.begin();
  int value = 0;
  if (column >= std::min(header.size(), row.size()) || !absl::SimpleAtoi(row[column], &value) ||
      value < 0) {
    return absl::InvalidArgumentError(absl::StrCat("no whole number in a column \"", name, "\""));
  }
  return value;
}

absl::StatusOr<Commit> ParseRow(const Cells& header, const Cells& row, double load) {
  ASSIGN_OR_RETURN(const int seconds, Cell(header, row, "seconds"));
  Commit commit = {.time = absl::Seconds(seconds) / load};
  for (const auto& [name, flag] :
       {std::pair("native", &commit.native), std::pair("rust", &commit.rust),
        std::pair("base_image", &commit.base_image), std::pair("python", &commit.python),
        std::pair("tests", &commit.tests)}) {
    ASSIGN_OR_RETURN(const int value, Cell(header, row, name));
    *flag = value != 0;
  }
  return commit;
}

}  // namespace

std::vector<Commit> GenerateCommits(int seed, absl::Duration length, double load) {
  Random random(seed, Random::Purpose::kCommits);
  std::vector<Commit> commits;
  for (absl::Duration time; time < length;) {
    commits.push_back(DrawCommit(time, random));
    const double rate = load * kRateByWeekday[time / absl::Hours(24) % kRateByWeekday.size()];
    time += kMeanGap * random.Weibull(kGapShape) / rate;
  }
  return commits;
}

absl::StatusOr<std::vector<Commit>> ParseCommits(absl::string_view csv, double load) {
  const Cells lines = absl::StrSplit(absl::StripPrefix(csv, "\xEF\xBB\xBF"), '\n');
  const Cells header = absl::StrSplit(absl::StripAsciiWhitespace(lines[0]), ',');
  std::vector<Commit> commits;
  for (size_t index = 1; index < lines.size(); ++index) {
    if (absl::StripAsciiWhitespace(lines[index]).empty()) continue;
    absl::StatusOr<Commit> commit = ParseRow(header, absl::StrSplit(lines[index], ','), load);
    if (commit.ok() && !commits.empty() && commit->time < commits.back().time) {
      commit = absl::InvalidArgumentError("it is earlier than the row before");
    }
    if (!commit.ok()) return Annotate(commit.status(), absl::StrCat("line ", index + 1));
    commits.push_back(*commit);
  }
  if (commits.empty()) return absl::InvalidArgumentError("there are no commits");
  return commits;
}

}  // namespace buildml::sim
