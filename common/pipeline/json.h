// Values as JSON.

#ifndef COMMON_PIPELINE_JSON_H_
#define COMMON_PIPELINE_JSON_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

// Parses one JSON value, and gives it and everything inside it `origin` and the place `at`. A
// number keeps its spelling, and "${{" is plain text. A duplicate key is an error.
absl::StatusOr<Value> ParseJson(absl::string_view text, Origin origin, const Location& at);

// `value` as one line of JSON. It must hold no template and nothing unknown.
std::string ToJson(const Value& value);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_JSON_H_
