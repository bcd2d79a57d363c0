#include "server/scheduler/wheel_growth.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/wheel/name.h"
#include "common/wheel/pairing.h"

namespace buildml::server {
namespace {

constexpr size_t kMostGrownWheelsNamed = 5;

std::vector<std::string> PathsOf(const FileList& files) {
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const v1::File& file : files) paths.push_back(file.path());
  return paths;
}

bool HasGrownTooMuch(const records::GrowthLimit& limit, int64_t before, int64_t after) {
  // Rounding to whole bytes lets a growth of exactly the share pass.
  const double most = limit.most_case() == records::GrowthLimit::kShare
                          ? std::round(limit.share() * static_cast<double>(before))
                          : static_cast<double>(limit.bytes());
  return static_cast<double>(after) - static_cast<double>(before) > most;
}

std::string DescribeGrowth(const records::GrowthLimit& limit, const v1::File& before,
                           const v1::File& after) {
  const int64_t growth = after.size() - before.size();
  return absl::StrFormat("%s grew by %s (%.1f%%) to %s since run %d, and wheel.max_growth is %s",
                         after.path(), FormatBytes(Bytes(growth)),
                         100.0 * static_cast<double>(growth) / static_cast<double>(before.size()),
                         FormatBytes(Bytes(after.size())), limit.baseline_run_id(),
                         limit.most_case() == records::GrowthLimit::kShare
                             ? absl::StrCat(limit.share() * 100, "%")
                             : FormatBytes(Bytes(limit.bytes())));
}

}  // namespace

FileList WheelsAmong(const FileList& files) {
  FileList wheels;
  for (const v1::File& file : files) {
    if (wheel::IsWheelPath(file.path())) *wheels.Add() = file;
  }
  return wheels;
}

std::vector<const v1::File*> CounterpartsOf(const FileList& before, const FileList& after) {
  std::vector<const v1::File*> counterparts;
  counterparts.reserve(after.size());
  for (const std::optional<size_t> index : wheel::PairWheels(PathsOf(before), PathsOf(after))) {
    counterparts.push_back(index ? &before[static_cast<int>(*index)] : nullptr);
  }
  return counterparts;
}

std::optional<v1::Outcome> JudgeGrowth(const records::GrowthLimit& limit, const FileList& outputs,
                                       RunId run) {
  const FileList wheels = WheelsAmong(outputs);
  const std::vector<const v1::File*> before = CounterpartsOf(limit.baseline(), wheels);
  std::vector<std::string> lines;
  for (int i = 0; i < wheels.size(); ++i) {
    if (before[i] != nullptr && HasGrownTooMuch(limit, before[i]->size(), wheels[i].size())) {
      lines.push_back(DescribeGrowth(limit, *before[i], wheels[i]));
    }
  }
  if (lines.empty()) return std::nullopt;
  if (lines.size() > kMostGrownWheelsNamed) {
    const size_t more = lines.size() - kMostGrownWheelsNamed;
    lines.resize(kMostGrownWheelsNamed);
    lines.push_back(absl::StrCat("and ", more, " more"));
  }
  if (run != RunId{}) {
    if (limit.baseline_run_id() != Raw(run)) {
      lines.push_back(absl::StrCat("to see what grew: buildctl-ml diff ", limit.baseline_run_id(),
                                   " ", Raw(run)));
    }
    lines.push_back(absl::StrCat("to accept it: buildctl-ml retry ", Raw(run), " --accept-growth"));
  }
  return Failure(v1::FAILURE_KIND_WHEEL_CHECK, absl::StrJoin(lines, "\n"));
}

std::string WhyGrowthIsUnchecked(const records::GrowthLimit& limit, const FileList& outputs,
                                 RunId run) {
  if (limit.baseline_run_id() == Raw(run)) return "the growth of its wheels was accepted";
  if (limit.baseline().empty()) return "wheel.max_growth has no protected build to compare with";
  const FileList wheels = WheelsAmong(outputs);
  const std::vector<const v1::File*> before = CounterpartsOf(limit.baseline(), wheels);
  std::vector<std::string> unpaired;
  for (int i = 0; i < wheels.size(); ++i) {
    if (before[i] == nullptr) unpaired.push_back(wheels[i].path());
  }
  if (unpaired.empty()) return "";
  return absl::StrCat("wheel.max_growth has no wheel in run ", limit.baseline_run_id(),
                      " to compare with ", ListSome(unpaired, 3));
}

}  // namespace buildml::server
