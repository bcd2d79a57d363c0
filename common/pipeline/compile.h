// Reads a job's `compile` key.

#ifndef COMMON_PIPELINE_COMPILE_H_
#define COMMON_PIPELINE_COMPILE_H_

#include <optional>

#include "common/pipeline/field.h"
#include "common/pipeline/job.h"

namespace buildml::pipeline {

// Returns nothing if the key is absent or false.
std::optional<Compile> ReadCompile(const Field& field);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_COMPILE_H_
