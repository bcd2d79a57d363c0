// A job's `steps` as written: their structure checked, their expressions not yet evaluated.

#ifndef COMMON_PIPELINE_STEP_DEFINITION_H_
#define COMMON_PIPELINE_STEP_DEFINITION_H_

#include <string>
#include <vector>

#include "common/pipeline/field.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

struct StepDefinition {
  std::string id;
  // These three may read what earlier steps leave.
  Value condition;
  Value script;
  Value env;
  Value settings;  // A map of the keys that are settled before the job starts.
};

// Reads a job's `steps`, and reports each `steps.ID` that is not an earlier step's.
std::vector<StepDefinition> DefineSteps(const Field& field);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_STEP_DEFINITION_H_
