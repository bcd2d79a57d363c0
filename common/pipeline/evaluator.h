// The meaning of `${{ }}`.

#ifndef COMMON_PIPELINE_EVALUATOR_H_
#define COMMON_PIPELINE_EVALUATOR_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// The work that Diagnostics::Spend is charged for handling a value, whatever its size.
inline constexpr size_t kWorkPerValue = 48;
inline size_t WorkOf(const Value& value) { return value.size() + kWorkPerValue * value.count(); }

// The contexts that expressions can read. A callback reports its own errors, and then returns
// unknown.
struct Scope {
  std::function<Value(const Reference&, const Location&)> look_up;
  // The names that can follow a partial reference, as a list. Unset: they are unknown.
  std::function<Value(const Reference&, const Location&)> names;
  std::function<Value(const std::vector<std::string>& patterns)> hash_files;
  // The value of success(), failure() or cancelled(). Unset: they are unknown.
  std::function<Value(Operation)> status;
  std::optional<absl::Time> date;  // The run's date, for date(); absent if unknown.
  // When set, an expression that comes to unknown gives this text.
  std::optional<std::string> stand_in;
};

// `value` with every template in it replaced by its result. The result is unknown if it depends on
// something unknown, or has an error.
Value Evaluate(const Value& value, const Scope& scope, Diagnostics& diagnostics);

// As Evaluate, but inserting text that the pipeline's author did not choose, such as a branch name,
// is an error.
Value EvaluateScript(const Value& value, const Scope& scope, Diagnostics& diagnostics);

// The result of one expression. Unless the run is `sure` to reach it, a function that refuses a
// value from a context gives unknown and no error.
Value EvaluateExpression(const Expression& expression, bool sure, const Scope& scope,
                         const Location& at, Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_EVALUATOR_H_
