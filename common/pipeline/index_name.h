// The names of package indexes.

#ifndef COMMON_PIPELINE_INDEX_NAME_H_
#define COMMON_PIPELINE_INDEX_NAME_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace buildml::pipeline {

// Accepts a name of up to 200 bytes in 1 to 8 parts with "/" between them, as in "nightly/cu128" or
// "test/rocm6.4". Each part is up to 63 letters, digits, ".", "_" or "-", and starts with neither
// "." nor "-".
absl::Status CheckIndexName(absl::string_view name);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_INDEX_NAME_H_
