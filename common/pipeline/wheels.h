// Reads the keys that check and release wheels: `wheel` and `publish`.

#ifndef COMMON_PIPELINE_WHEELS_H_
#define COMMON_PIPELINE_WHEELS_H_

#include <optional>

#include "common/pipeline/field.h"
#include "common/pipeline/job.h"

namespace buildml::pipeline {

// Reads a job's `wheel` key. Returns nullopt if the key is absent or false.
std::optional<WheelChecks> ReadWheelChecks(const Field& field);
Publish ReadPublish(const Field& field);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_WHEELS_H_
