// Reads a pipeline file and every file that it uses.

#ifndef COMMON_PIPELINE_LOADER_H_
#define COMMON_PIPELINE_LOADER_H_

#include <memory>
#include <string>
#include <vector>

#include "common/pipeline/definition.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/pipeline.h"

namespace buildml::pipeline {

using Files = std::vector<std::shared_ptr<PipelineFile>>;

// Loads the file at `path` and every file that it uses, each once. The file at `path` comes first
// in the result, even if it cannot be read.
Files LoadFiles(const std::string& path, const FileReader& read, const Limits& limits,
                Diagnostics& diagnostics);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_LOADER_H_
