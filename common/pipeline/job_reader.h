// Turns the evaluated keys of one cell into a Job.

#ifndef COMMON_PIPELINE_JOB_READER_H_
#define COMMON_PIPELINE_JOB_READER_H_

#include <string>
#include <vector>

#include "common/pipeline/diagnostics.h"
#include "common/pipeline/field.h"
#include "common/pipeline/job.h"
#include "common/pipeline/step_reader.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

struct JobValues {
  Value script;
  Value finally_script;
  Value settings;
  Value pipeline_env;
  Value written;  // `settings` before they were evaluated.
  bool checks_status = false;
  JobSteps steps;
};

// Reads all of a Job but `inputs`. Invalid values are reported; they and unknown ones leave their
// fields at the default.
Job ReadJob(const JobValues& values, Diagnostics& diagnostics);

// Reads a script, which may be blank unless it is `required`.
std::string ReadScript(const Field& field, bool required);
// Checks the name of a variable that a pipeline sets.
absl::StatusOr<std::string> ParseVariableName(const std::string& name);
absl::StatusOr<absl::Duration> ParseTimeout(absl::string_view text);

// Reads a list of path patterns. If `locations` is given, adds to it where each one is written.
std::vector<std::string> ReadPatterns(const Field& field,
                                      std::vector<std::string>* locations = nullptr);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_JOB_READER_H_
