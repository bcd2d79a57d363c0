// Reads `container.volumes`.

#ifndef COMMON_PIPELINE_VOLUMES_H_
#define COMMON_PIPELINE_VOLUMES_H_

#include <string>
#include <vector>

#include "common/pipeline/field.h"
#include "common/pipeline/job.h"

namespace buildml::pipeline {

// The volumes, sorted by target. `job` must have its caches and secrets already, whose
// paths no volume may overlap.
std::vector<Volume> ReadVolumes(const Field& field, const std::string& workdir, const Job& job);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_VOLUMES_H_
