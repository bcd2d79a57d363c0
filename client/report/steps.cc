#include "client/report/steps.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/api/steps.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

Style StepStyle(const v1::StepResult& step) {
  switch (step.state()) {
    case v1::STEP_STATE_SUCCEEDED:
      return Style::kGreen;
    case v1::STEP_STATE_FAILED:
      return step.allow_failure() ? Style::kYellow : Style::kRed;
    case v1::STEP_STATE_RUNNING:
      return Style::kCyan;
    default:
      return Style::kDim;
  }
}

// Adds a row for each step. `lead` is the first cell of the first row.
void AddStepRows(const v1::Attempt& attempt, std::string lead, absl::Time now, Table& table) {
  int number = 0;
  for (const v1::StepResult& step : StepsOf(attempt)) {
    const Bytes peak(step.peak_memory_bytes());
    table.Add({{std::exchange(lead, "")},
               {absl::StrCat(++number, " ", step.name())},
               {StepStateWord(step, attempt.has_outcome()), StepStyle(step)},
               {StepTime(step, now)},
               {peak == Bytes() ? "" : FormatBytes(peak)},
               {StepDetail(step)}});
  }
}

}  // namespace

std::string StepsText(const std::vector<v1::Job>& jobs, absl::Time now, const Canvas& canvas) {
  Table table({"STEPS OF", "STEP", "STATE", "TIME", "MEMORY", "DETAIL"});
  bool any = false;
  for (const v1::Job& job : jobs) {
    const v1::Attempt* const attempt = MainAttempt(job);
    if (job.cached() || attempt == nullptr || !HasNotableSteps(*attempt)) continue;
    AddStepRows(*attempt, job.name(), now, table);
    any = true;
  }
  return any ? "\n" + table.Text(canvas) : "";
}

std::string StepLines(const v1::Attempt& attempt, absl::Time now, const Canvas& canvas) {
  if (!HasNotableSteps(attempt)) return "";
  Table table;
  AddStepRows(attempt, "  steps:", now, table);
  return table.Text(canvas);
}

std::string RunningStepPhrase(const v1::Attempt& attempt) {
  for (int index = 0; index < attempt.steps_size(); ++index) {
    const v1::StepResult& step = attempt.steps(index);
    if (step.state() != v1::STEP_STATE_RUNNING) continue;
    return absl::StrCat("step ", index + 1, "/", attempt.steps_size(), ": ",
                        Printable(step.name()));
  }
  return "";
}

}  // namespace buildml::client
