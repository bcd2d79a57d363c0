// The operators and functions of `${{ }}` whose results depend on nothing but their operands.

#ifndef COMMON_PIPELINE_FUNCTIONS_H_
#define COMMON_PIPELINE_FUNCTIONS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// The error message for a list or a map that stands where text must.
std::string NotText(const Value& value);

// The text of each operand. A list or a map among them is an error.
absl::StatusOr<std::vector<std::string>> TextsOf(const std::vector<Value>& operands);

// Who chooses the text that `operation` makes of `operands`. They may be unknown.
Origin OriginOfResult(Operation operation, const std::vector<Value>& operands);

// Whether what is unknown in `operands` leaves the result of `operation` unknown.
bool IsUndecided(Operation operation, const std::vector<Value>& operands);

// Applies `operation` to operands that decide it. Lists and maps that it makes are placed `at`.
absl::StatusOr<Value> ApplyFunction(Operation operation, const std::vector<Value>& operands,
                                    const Location& at);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_FUNCTIONS_H_
