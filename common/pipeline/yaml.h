// From the text of a file to a tree that knows where each part of it came from.

#ifndef COMMON_PIPELINE_YAML_H_
#define COMMON_PIPELINE_YAML_H_

#include <string>

#include "absl/strings/string_view.h"
#include "common/base/units.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// What becomes of text with "${{ }}" in it. Other CI systems have expressions of their own.
enum class Expressions { kParse, kKeepAsText };

// The one document in `text`, with aliases and merge keys resolved and expressions parsed; unknown
// if it cannot be read at all. `limit` applies with aliases expanded. The result points to `file`.
Value ReadYaml(absl::string_view text, const std::string* file, Bytes limit,
               Diagnostics& diagnostics, Expressions expressions = Expressions::kParse);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_YAML_H_
