// Reads the keys that say where a job runs: `runs_on` and `container`.

#ifndef COMMON_PIPELINE_RESOURCES_H_
#define COMMON_PIPELINE_RESOURCES_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/field.h"
#include "common/pipeline/job.h"

namespace buildml::pipeline {

RunsOn ReadRunsOn(const Field& field);
Container ReadContainer(const Field& field);

// The clean form of a folder that an engine can mount: absolute if `text` is, and otherwise
// relative to the workspace and inside it.
absl::StatusOr<std::string> ParseMountPoint(absl::string_view text);

// Accepts text that is safe as a program's argument: not empty, printable, and with no leading "-".
absl::StatusOr<std::string> ParseArgument(absl::string_view text);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_RESOURCES_H_
