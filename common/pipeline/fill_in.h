// Evaluating an expression in two parts: the server fills in what it knows, and the agent finishes
// it once the job's earlier steps have ended.

#ifndef COMMON_PIPELINE_FILL_IN_H_
#define COMMON_PIPELINE_FILL_IN_H_

#include <vector>

#include "absl/strings/string_view.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/evaluator.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// Whether an expression in `value` reads `steps`, `env` or `secrets`, or calls a status function.
bool DependsOnSteps(const Value& value);

// The text of one expression, for ParseFilledIn, that gives what `value` would. All that does not
// depend on steps has been evaluated in it, which may leave out a status function that cannot
// matter. `value` is a scalar or a template. The result is unknown after an error, or if it needs
// something that `scope` does not know.
Value FillIn(const Value& value, const Scope& scope, Diagnostics& diagnostics);

// The references that are left in a text from FillIn.
std::vector<Reference> ReferencesIn(absl::string_view filled_in);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_FILL_IN_H_
