#include "common/api/steps.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml {
namespace {

std::string ListSteps(const StepResults& steps, const std::vector<int>& indices) {
  std::vector<std::string> names;
  names.reserve(indices.size());
  for (const int index : indices) {
    names.push_back(absl::StrCat(index + 1, " ", Quote(steps[index].name())));
  }
  return ListSome(names, 12);
}

}  // namespace

const StepResults& StepsOf(const v1::Attempt& attempt) {
  return attempt.has_outcome() ? attempt.outcome().steps() : attempt.steps();
}

bool HasNotableSteps(const v1::Attempt& attempt) {
  const StepResults& steps = StepsOf(attempt);
  return steps.size() > 1 || (steps.size() == 1 && steps[0].name() != kRunStep);
}

int FailedStep(const v1::Outcome& outcome) {
  for (int index = 0; index < outcome.steps_size(); ++index) {
    const v1::StepResult& step = outcome.steps(index);
    if (step.state() == v1::STEP_STATE_FAILED && !step.allow_failure()) return index;
  }
  return -1;
}

absl::StatusOr<int> SelectStep(const StepResults& steps, absl::string_view selector) {
  if (int number = 0;
      absl::SimpleAtoi(selector, &number) && number >= 1 && number <= steps.size()) {
    return number - 1;
  }
  std::vector<int> all;
  std::vector<int> whole;
  std::vector<int> partial;
  for (int index = 0; index < steps.size(); ++index) {
    const std::string& name = steps[index].name();
    all.push_back(index);
    if (name == selector) whole.push_back(index);
    if (absl::StrContains(absl::AsciiStrToLower(name), absl::AsciiStrToLower(selector))) {
      partial.push_back(index);
    }
  }
  const std::vector<int>& found = whole.empty() ? partial : whole;
  if (found.size() == 1) return found[0];
  if (found.empty()) {
    return absl::NotFoundError(absl::StrCat("no step matches ", Quote(selector), "; the steps are ",
                                            ListSteps(steps, all)));
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(selector),
                   " matches several steps; give the number of one: ", ListSteps(steps, found)));
}

std::string StepStateWord(const v1::StepResult& step, bool attempt_ended) {
  if (step.state() != v1::STEP_STATE_UNSPECIFIED) return EnumWord(step.state());
  return attempt_ended ? "skipped" : "pending";
}

std::string StepTime(const v1::StepResult& step, absl::Time now) {
  if (step.has_run_time()) return HumanDuration(FromProto(step.run_time()));
  if (step.state() != v1::STEP_STATE_RUNNING) return "";
  return Ticking(std::max(now - FromProto(step.start_time()), absl::ZeroDuration()));
}

std::string StepDetail(const v1::StepResult& step) {
  const bool allowed = step.state() == v1::STEP_STATE_FAILED && step.allow_failure();
  return absl::StrCat(step.message(), allowed ? "; allowed to fail" : "");
}

}  // namespace buildml
