// The part of an attempt's log that belongs to one of its steps.

#ifndef SERVER_RUNS_COMMANDS_STEP_LOG_H_
#define SERVER_RUNS_COMMANDS_STEP_LOG_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "buildml/v1/work.pb.h"

namespace buildml::server {

// A range of a log. The default is all of it.
struct LogRange {
  // How many of `bytes`, which start at `offset`, are known to lie in the range.
  size_t Within(int64_t offset, absl::string_view bytes) const;

  int64_t start = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
  // Whether it is a step that is still running, as far as the server has heard.
  bool is_running_step = false;
};

// The range of the step that `selector` names. It is empty for a step that never ran, and nothing
// for one that still may. Errors are those of SelectStep, and kNotFound for an ended attempt that
// has no steps.
absl::StatusOr<std::optional<LogRange>> RangeOfStep(const v1::Attempt& attempt,
                                                    const std::string& selector);

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMMANDS_STEP_LOG_H_
