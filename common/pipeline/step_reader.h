// Evaluates a cell's `steps` as far as can be done before the job starts.

#ifndef COMMON_PIPELINE_STEP_READER_H_
#define COMMON_PIPELINE_STEP_READER_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/pipeline/diagnostics.h"
#include "common/pipeline/evaluator.h"
#include "common/pipeline/job.h"
#include "common/pipeline/step_definition.h"

namespace buildml::pipeline {

// The start of the name of each variable that carries an expression's value into a step's script.
inline constexpr char kScriptValuePrefix[] = "BUILDML_VALUE_";

struct JobSteps {
  std::vector<Step> steps;
  // The secrets that the steps may read in this run.
  std::set<std::string> secrets;
  // The variables that any step sets, and a place where each secret is named, in any run.
  std::set<std::string> written_variables;
  std::map<std::string, Location> written_secrets;
};

// A step whose `if` cannot hold is only checked, in `blind`, where every value is unknown: the
// condition may be there to keep out values that make no sense.
JobSteps ReadSteps(const std::vector<StepDefinition>& steps, const Scope& scope, const Scope& blind,
                   Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_STEP_READER_H_
