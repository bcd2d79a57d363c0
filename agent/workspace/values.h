// The values that a job passes on through $BUILDML_OUTPUT.

#ifndef AGENT_WORKSPACE_VALUES_H_
#define AGENT_WORKSPACE_VALUES_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "agent/state/masker.h"
#include "common/base/file.h"

namespace buildml::agent {

using Values = std::map<std::string, std::string>;

// Reads "NAME=VALUE" lines, and blocks that start with "NAME<<DELIMITER" and end with a line that
// is the delimiter. The last value of a name wins. An error names the line.
absl::StatusOr<Values> ParseValues(absl::string_view text);

// Reads the values from the file that a job wrote, which may be gone, huge, or not a file. A file
// that holds any of `secrets` is refused, and not quoted.
absl::StatusOr<Values> ReadValues(const Path& path, const SecretForms& secrets = {});

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_VALUES_H_
