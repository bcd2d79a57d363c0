// Reads a pipeline's `on` and `status_name`.

#ifndef COMMON_PIPELINE_TRIGGER_READER_H_
#define COMMON_PIPELINE_TRIGGER_READER_H_

#include "common/pipeline/field.h"
#include "common/pipeline/params.h"
#include "common/pipeline/triggers.h"

namespace buildml::pipeline {

// Reads `on` into Triggers, except for their `name` and `status_name`. Unless `params` is null, the
// parameters of schedules are checked against it.
Triggers ReadTriggers(const Field& on, const Params* params);

// Reads `status_name`. Empty if it is absent or invalid.
std::string ReadStatusName(const Field& field);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_TRIGGER_READER_H_
