#include "server/runs/commands/step_log.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/steps.h"
#include "common/base/status.h"

namespace buildml::server {

size_t LogRange::Within(int64_t offset, absl::string_view bytes) const {
  if (!is_running_step) return bytes.size();
  // The log may arrive before the report that the step has ended, so the next heading ends the
  // range for now. If the job itself printed that text, the rest follows once the step has ended.
  return std::min(bytes.find(kStepHeading, offset == start ? 1 : 0), bytes.size());
}

absl::StatusOr<std::optional<LogRange>> RangeOfStep(const v1::Attempt& attempt,
                                                    const std::string& selector) {
  const StepResults& steps = StepsOf(attempt);
  if (steps.empty()) {
    if (!attempt.has_outcome()) return std::nullopt;
    return absl::NotFoundError(
        absl::StrCat("attempt ", attempt.number(), " has no steps; read its whole log instead"));
  }
  ASSIGN_OR_RETURN(const int index, SelectStep(steps, selector));
  const v1::StepResult& step = steps[index];
  if (step.state() == v1::STEP_STATE_UNSPECIFIED) {
    return attempt.has_outcome() ? std::optional(LogRange{.end = 0}) : std::nullopt;
  }
  LogRange range = {.start = std::max<int64_t>(step.log_start(), 0),
                    .is_running_step = step.state() == v1::STEP_STATE_RUNNING};
  // A step of an attempt that was lost has no end.
  if (step.log_end() > 0 || step.has_run_time()) range.end = step.log_end();
  return range;
}

}  // namespace buildml::server
