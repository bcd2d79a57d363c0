// The values in a bake target: paths, and the files of secrets.

#ifndef SERVER_PLAN_BAKE_ENTRIES_H_
#define SERVER_PLAN_BAKE_ENTRIES_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/job.h"
#include "common/registry/attributes.h"

namespace buildml::server {

inline constexpr char kNoSsh[] =
    "\"ssh\" is refused: it would lend the build the agent's keys; use a secret, or \"checkouts\"";

using registry::Attributes;

template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Resolves `path`, which is relative to the workspace's `folder`, to a clean path from the top of
// the workspace; "." for the top itself. A path that is remote or outside the workspace is an
// error.
absl::StatusOr<std::string> WorkspacePath(absl::string_view path, const std::string& folder = ".");

// The clean form of a secret's `src`: in the workspace, or one of the job's secret files.
absl::StatusOr<std::string> SecretSource(const std::string& source, const pipeline::Job& job);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_ENTRIES_H_
