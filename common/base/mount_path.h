// The paths of volumes, as pipelines and agents' settings write them.

#ifndef COMMON_BASE_MOUNT_PATH_H_
#define COMMON_BASE_MOUNT_PATH_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml {

// The clean form of an absolute path other than "/". A ".." part is an error, and so is anything
// that an engine would not take literally in its --mount flag.
absl::StatusOr<std::string> CleanMountPath(absl::string_view text);

// Removes ":ro" or ":rw" from the end of `text`, and returns whether it was ":rw".
bool TakeWritableSuffix(absl::string_view& text);

}  // namespace buildml

#endif  // COMMON_BASE_MOUNT_PATH_H_
