// Putting a variable's value at a given place in a shell script.

#ifndef COMMON_PIPELINE_SHELL_QUOTING_H_
#define COMMON_PIPELINE_SHELL_QUOTING_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::pipeline {

// The text that expands to the variable `name` when it follows `script`, whatever quotes are open
// there. Nothing where the shell expands no variable: in a here-document with a quoted delimiter,
// in $'…', or straight after "\" or "$".
//
// This follows quotes and is no full parser. A mistake gives the wrong text, but never runs the
// value, which is not in the script.
std::optional<std::string> ExpansionAfter(absl::string_view script, absl::string_view name);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_SHELL_QUOTING_H_
