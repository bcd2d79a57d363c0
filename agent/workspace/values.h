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

inline constexpr Bytes kMaxValues = KiB(64);

// The variables that name the files to which a script writes what it passes on.
inline constexpr char kOutputVariable[] = "BUILDML_OUTPUT";
inline constexpr char kEnvVariable[] = "BUILDML_ENV";
inline constexpr char kPathVariable[] = "BUILDML_PATH";

// Reads "NAME=VALUE" lines, and blocks that start with "NAME<<DELIMITER" and end with a line that
// is the delimiter. The last value of a name wins. An error names the line.
absl::StatusOr<Values> ParseValues(absl::string_view text);

// As ParseValues, for the file of `variable`, whose text may hold secrets. An error quotes nothing.
absl::StatusOr<Values> ParseSecretValues(absl::string_view text, absl::string_view variable);

// The text of the file of `variable`, which a job wrote, and so may be gone, huge, or not a file.
absl::StatusOr<std::string> ReadJobFile(const Path& path, absl::string_view variable,
                                        Bytes limit = kMaxValues);

// Reads the values from the file that a job wrote. A file that holds any of `secrets` is refused,
// and not quoted.
absl::StatusOr<Values> ReadValues(const Path& path, const SecretForms& secrets = {});

// Fails if `text`, which a job wrote to $BUILDML_OUTPUT, holds one of `secrets`.
absl::Status RefuseSecretValues(absl::string_view text, const SecretForms& secrets);

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_VALUES_H_
