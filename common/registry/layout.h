// An OCI layout folder as the source of a transfer.

#ifndef COMMON_REGISTRY_LAYOUT_H_
#define COMMON_REGISTRY_LAYOUT_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/registry/transfer.h"

namespace buildml::registry {

// A Source that reads an OCI layout folder. Nothing in the folder is trusted: only plain files are
// read, and no symlink in it is followed. A layout that is malformed, or lacks what is asked of it,
// is kFailedPrecondition.
Source LayoutSource(const Path& layout);

// The digest of the one image or index that the layout lists.
absl::StatusOr<std::string> LayoutRoot(const Path& layout);

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_LAYOUT_H_
